"""Counts the instructions in the main loops of AArch64 kernels. It reads assembly, so it runs on any machine.

python benchmarks/neon.py
"""

import re

import tenloom
from tenloom import te, topi

MULTIPLY_ADD = re.compile(r"fmla|sdot|smmla|bfmmla")
# A block that branches to its own label.
LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t(?:b\.\w+|cbn?z)\t.*\1)$", re.MULTILINE)


def matmul(dtype, total):
    a, b = te.placeholder((512, 768), dtype), te.placeholder((768, 1024), dtype)
    k = te.reduce_axis((0, 768))
    return [a, b, te.compute((512, 1024), lambda i, j: te.sum(a[i, k].astype(total) * b[k, j].astype(total), axis=k))]


def convolution(size):
    data, weights = te.placeholder((1, 28, 28, 128)), te.placeholder((size, size, 128, 128))
    return [data, weights, topi.nn.conv2d_nhwc(data, weights, 1, size // 2, 1)]


CASES = [
    ("GEMM, float32", "cortex-a72", matmul("float32", "float32")),
    ("3x3 convolution, float32", "cortex-a72", convolution(3)),
    ("1x1 convolution, float32", "cortex-a72", convolution(1)),
    ("GEMM, int8", "cortex-a76", matmul("int8", "int32")),
    ("GEMM, int8", "neoverse-v1", matmul("int8", "int32")),
]


def main_loop(assembly):
    """Return the instructions of the innermost loop that has the most multiply-adds."""
    bodies = [body for _, body in LOOP.findall(assembly)]
    return re.findall(r"^\t([a-z].*)", max(bodies, key=lambda body: len(MULTIPLY_ADD.findall(body))), re.MULTILINE)


print("| Kernel | `-mcpu` | Instructions | Multiply-adds | Share | Loads | Stack accesses |")
print("|---|---|---|---|---|---|---|")
for name, cpu, tensors in CASES:
    loop = main_loop(tenloom.kernel(tensors, target=f"llvm -mtriple=aarch64-linux-gnu -mcpu={cpu}").get_source("asm"))
    useful = [each.split()[0] for each in loop if MULTIPLY_ADD.match(each)]
    loads, spills = sum(each.startswith("ld") for each in loop), sum("[sp" in each for each in loop)
    cells = name, cpu, len(loop), f"{len(useful)} `{useful[0]}`", f"{len(useful) / len(loop):.0%}", loads, spills
    print("|", " | ".join(map(str, cells)), "|")
