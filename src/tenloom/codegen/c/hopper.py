"""The CUDA text of Hopper's instructions: `wgmma`, and the copies of its tensor memory accelerator (TMA)."""

from tenloom.codegen.c.dialect import Helper
from tenloom.ir.warpgroups import WIDTHS

RING = 8  # The mbarriers that groups of copies use in turn. All threads count groups, and the first does the rest.
BARRIER_BYTES = 8

# Both instructions want the 16-byte pieces of each 128-byte row exchanged by its number, which spreads them over banks.
TYPES = """struct tl_panels {
  unsigned short* cells;
  __device__ unsigned short& operator[](int at) const { return cells[at ^ (at >> 3 & 56)]; }
};
struct __align__(128) tl_tensor_map { unsigned long long words[16]; };
struct tl_groups { unsigned barriers, committed, landed; bool first; };"""

PROXY_FENCE = 'asm volatile("fence.proxy.async.shared::cta;" ::: "memory");'


def _asm(text: str, *inputs: str) -> str:
    return f'asm volatile("{text}" :: {", ".join(inputs)} : "memory");'


def _barrier(number: str) -> str:
    return f'"r"(groups.barriers + {BARRIER_BYTES} * ({number} % {RING}))'


_OPEN = _barrier("groups.committed")
_TRY_WAIT = "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"

HELPERS = {
    # The address, 8 KiB to the next panel, 1 KiB to the next 8 rows, and the 128-byte swizzle. Sizes count 16 bytes.
    "describe": Helper(
        "$uint64 $name(const void* start, bool along_k)",
        "const unsigned address = (unsigned)__cvta_generic_to_shared(start) >> 4 & 0x3fff;\n"
        "return 1ull << 62 | 64ull << 32 | (along_k ? 1 : 512) << 16 | address;",
    ),
    # Keeps the compiler from moving a use of sums past a wait, or a write of them past a fence.
    "pin": Helper(
        "void $name(float (&sums)[count])",
        '#pragma unroll\nfor (int at = 0; at < count; ++at) asm volatile("" : "+f"(sums[at]) :: "memory");',
        preamble="template <int count>",
    ),
    "start_groups": Helper(
        "void $name(const tl_groups& groups)",
        "if (!groups.first) return;\n"
        f"for (int at = 0; at < {RING}; ++at) {_asm('mbarrier.init.shared::cta.b64 [%0], 1;', _barrier('at'))}\n"
        f"{PROXY_FENCE}",
    ),
    "copy_panel": Helper(
        "void $name(const tl_groups& groups, void* to, const tl_tensor_map& map, int row, int column)",
        "if (!groups.first) return;\n"
        f"{_asm('mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], 8192;', _OPEN)}\n"
        + _asm(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
            '"r"((unsigned)__cvta_generic_to_shared(to)), "l"(&map), "r"(column), "r"(row)',
            _OPEN,
        ),
    ),
    "wait_groups": Helper(
        "void $name(tl_groups& groups, unsigned left)",
        "for (; groups.committed - groups.landed > left; ++groups.landed) {\n"
        "  for (unsigned done = !groups.first; !done;) {\n"
        f'    asm volatile("{_TRY_WAIT}"\n'
        f'      : "=r"(done) : {_barrier("groups.landed")}, "r"(groups.landed / {RING} % 2) : "memory");\n'
        "  }\n}",
    ),
    "commit_group": Helper(
        "void $name(tl_groups& groups)",
        f"if (groups.first) {_asm('mbarrier.arrive.shared::cta.b64 _, [%0];', _OPEN)}\n"
        f"++groups.committed;\ntl_wait_groups(groups, {RING - 1});",
        needs=("wait_groups",),
    ),
}


def _product(width: int, kind: str) -> Helper:
    count = width // 2
    sums = ", ".join(f"%{at}" for at in range(count))
    text = f"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{kind}.{kind} {{{sums}}}"
    operands = f"%{count}, %{count + 1}, 1, 1, 1, %{count + 2}, %{count + 3}"
    outputs = ", ".join(f'"+f"(sums[{at}])' for at in range(count))
    inputs = '"l"(tl_describe(a, a_along_k)), "l"(tl_describe(b, b_along_k)), "n"(1 - a_along_k), "n"(1 - b_along_k)'
    return Helper(
        "void $name(float* sums, const void* a, const void* b)",
        f'asm volatile("{text}, {operands};"\n  : {outputs}\n  : {inputs} : "memory");',
        needs=("describe",),
        preamble="template <bool a_along_k, bool b_along_k>",
    )


HELPERS |= {
    f"wgmma_{width}_{dtype}": _product(width, kind)
    for width in WIDTHS
    for dtype, kind in (("float16", "f16"), ("bfloat16", "bf16"))
}
