"""CUDA and OpenCL: all that the generator knows of either."""

from collections.abc import Callable
from dataclasses import dataclass

from tenloom.codegen.c import hopper
from tenloom.codegen.c.dialect import Dialect, Helper
from tenloom.codegen.c.helpers import ternary


@dataclass(frozen=True, kw_only=True)
class GpuDialect(Dialect):
    """How a language spells kernels, threads and the kinds of memory."""

    # What a kernel starts with, given a block's shape if it is fixed, the most threads that a block may be launched
    # with, and whether it has a multiprocessor to itself.
    kernel: Callable[[tuple[int, ...] | None, int, bool], str]
    position: Callable[[str], str]  # The index along a thread tag.
    barrier: str
    global_memory: str
    shared_memory: str  # Declares an array.
    shared_pointer: str
    restrict: str
    aligned: str
    # Shared memory whose size is given at the launch: a declaration with some alignment, or else a parameter.
    dynamic_declaration: str = ""
    dynamic_parameter: str = ""
    static_shared_bytes: int  # The most that can be declared with a size.
    copy_vector: Callable[[str, str, int], str]  # Moves some elements to one address from another.
    has_images: bool = False
    aligns_vectors: bool  # Whether that needs addresses that are multiples of the vector's size.


def _types(*names: str) -> dict[str, str]:
    integers = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
    return {"bool": "bool", "float32": "float", "float64": "double", **dict(zip(integers, names, strict=True))}


def _instruction(head: str, result: str, text: str, constraints: str) -> Helper:
    out, ins = constraints[0], constraints[1:]
    operands = ", ".join(f'"{kind}"({name})' for kind, name in zip(ins, "ab", strict=False))
    return Helper(head, f'{result} result;\nasm("{text};" : "={out}"(result) : {operands});\nreturn result;')


def _copy_async(size: int) -> Helper:
    """Only whole vectors can go past the level-1 cache."""
    text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%0], [%1], {size};"
    ends = '"r"((unsigned)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from))'
    return Helper("void $name(void* to, const void* from)", f'asm volatile("{text}" :: {ends} : "memory");')


def _report(memory: str, claim: str) -> Helper:
    """The first fault wins, so that its number and its values belong together."""
    head = f"void $name({memory}$int64* fault, int status, $int64 a, $int64 b)"
    return Helper(head, f"if ({claim}(({memory}int*)fault, 0, status) == 0) {{\n  fault[1] = a;\n  fault[2] = b;\n}}")


CPP_WORDS = """alignas alignof and and_eq bitand bitor catch class compl concept consteval constexpr constinit
const_cast decltype delete dynamic_cast explicit export friend mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public reinterpret_cast requires static_assert static_cast template this
thread_local throw try typeid typename using virtual xor xor_eq co_await co_return co_yield offsetof"""

CUDA = GpuDialect(
    name="CUDA",
    types=_types(
        "signed char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long long", "unsigned long long"
    ),
    long_suffix="ll",
    float_suffix="f",
    inline="static __device__ __forceinline__",
    unroll="#pragma unroll",
    reinterpret=Helper("$R $name($T a)", "$R result;\nmemcpy(&result, &a, sizeof a);\nreturn result;"),
    helpers={
        "from_float16": _instruction("float $name($uint16 a)", "float", "cvt.f32.f16 %0, %1", "fh"),
        "to_float16": _instruction("$uint16 $name(float a)", "$uint16", "cvt.rn.f16.f32 %0, %1", "hf"),
        "float64_to_float16": _instruction("$uint16 $name(double a)", "$uint16", "cvt.rn.f16.f64 %0, %1", "hd"),
        "popcount": Helper("$T $name($T a)", "return __popcll(($U)a);"),
        "fma": ternary("return fma$f(a, b, c);"),
        "rsqrt": Helper("$T $name($T a)", "return rsqrt$f(a);"),
        "report": _report("", "atomicCAS"),
        **{f"copy_async_{size}": _copy_async(size) for size in (4, 8, 16)},
        **hopper.HELPERS,
        "copy": Helper(
            "void $name(T* to, const T* from)",
            "struct alignas(sizeof(T) * lanes) Vector { T each[lanes]; };\n*(Vector*)to = *(const Vector*)from;",
            preamble="template <int lanes, typename T>",
        ),
    },
    unfused="// Compile with --fmad=false: only the multiply-adds that are written as such may be fused.",
    reserved=frozenset(
        [*CPP_WORDS.split(), "threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "half", "nvcuda", "wmma"]
    ),
    # Without a bound, a thread could be given more registers than a large block has for each.
    kernel=lambda _, threads, alone: f'extern "C" __global__ void __launch_bounds__({threads}{", 1" * alone})',
    position=lambda tag: tag,
    barrier="__syncthreads();",
    global_memory="",
    shared_memory="__shared__ ",
    shared_pointer="",
    restrict="__restrict__",
    aligned="__align__({})",
    dynamic_declaration="extern __shared__ __align__({}) unsigned char tl_shared[];",
    static_shared_bytes=48 * 1024,
    copy_vector=lambda to, origin, lanes: f"tl_copy<{lanes}>({to}, {origin});",
    aligns_vectors=True,
)

_OPENCL_WORDS = """kernel global local constant private generic read_only write_only read_write uniform pipe half quad
uchar ushort uint ulong complex imaginary barrier vec_step read_imagef write_imagef"""

OPENCL = GpuDialect(
    name="OpenCL",
    types=_types("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"),
    long_suffix="l",
    float_suffix="",
    inline="static inline",
    unroll="#pragma unroll",
    reinterpret=Helper("$R $name($T a)", "return as_$R(a);"),
    helpers={
        "from_float16": Helper("float $name(ushort a)", "return vload_half(0, (const half*)&a);"),
        **{
            name: Helper(f"ushort $name({kind} a)", "ushort bits;\nvstore_half_rte(a, 0, (half*)&bits);\nreturn bits;")
            for name, kind in (("to_float16", "float"), ("float64_to_float16", "double"))
        },
        "popcount": Helper("$T $name($T a)", "return popcount(a);"),
        # The built-in `fma` may be emulated, and `mad` may have any accuracy.
        "fma": ternary("#pragma OPENCL FP_CONTRACT ON\nreturn a * b + c;"),
        "channel": Helper(
            "float $name(float4 a, int at)", "return at == 0 ? a.x : at == 1 ? a.y : at == 2 ? a.z : a.w;"
        ),
        "report": _report("__global ", "atomic_cmpxchg"),
    },
    unfused="#pragma OPENCL FP_CONTRACT OFF",
    reserved=frozenset(_OPENCL_WORDS.split()),
    preambles={"float64": "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"},
    kernel=lambda block, *_: (
        f"__kernel __attribute__((reqd_work_group_size{block})) void" if block else "__kernel void"
    ),
    position=lambda tag: f"get_{'group' if tag.startswith('block') else 'local'}_id({'xyz'.index(tag[-1])})",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    global_memory="__global ",
    shared_memory="__local ",
    shared_pointer="__local ",
    restrict="restrict",
    aligned="__attribute__((aligned({})))",
    dynamic_parameter="__local ulong* tl_shared",
    # PoCL 3.1 carries a value in a declared __local array past a barrier, and so misses another thread's store.
    static_shared_bytes=0,
    copy_vector=lambda to, origin, lanes: f"vstore{lanes}(vload{lanes}(0, {origin}), 0, {to});",
    aligns_vectors=False,
    has_images=True,
)

DIALECTS = {"cuda": CUDA, "opencl": OPENCL}
