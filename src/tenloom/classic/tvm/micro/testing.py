"""`tvm.micro.testing`."""

from tenloom import relay
from tenloom.base.errors import TargetError
from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.target.target import micro
from tenloom.ir.stmt import IRModule
from tenloom.target import Target

__all__ = ["get_conv2d_relay_module", "get_target"]

# The chip of each board, as `target.micro` names it.
_CHIPS = {
    "zephyr": {
        "b_u585i_iot02a": "stm32u5xx", "mimxrt1050_evk": "imxrt10xx", "mps2_an521": "mps2_an521",
        "mps3_an547": "mps3_an547", "nrf5340dk_nrf5340_cpuapp": "nrf5340dk", "nucleo_f746zg": "stm32f746xx",
        "nucleo_l4r5zi": "stm32l4r5zi", "qemu_cortex_r5": "zynq_mp_r5", "qemu_riscv32": "host", "qemu_riscv64": "host",
        "qemu_x86": "host", "stm32f746g_disco": "stm32f746xx",
    },
    "arduino": {
        "due": "sam3x8e", "feathers2": "esp32", "metrom4": "atsamd51", "nano33ble": "nrf52840",
        "portentah7": "stm32h7xx", "pybadge": "atsamd51", "rpipico": "rp2040", "spresense": "cxd5602gg",
        "teensy40": "imxrt10xx", "teensy41": "imxrt10xx", "wioterminal": "atsamd51",
    },
}  # fmt: skip


def get_target(platform: str, board: str | None = None) -> Target:
    """Return the target for a platform, and for one of its boards if it has several."""
    if platform in ("crt", "qemu") and board is None:
        return micro("host" if platform == "crt" else "mps2_an386")
    if board not in _CHIPS.get(platform, ()):
        known = [f"{name} has: {', '.join(boards)}." for name, boards in _CHIPS.items()]
        raise TargetError.here(f"there is no board {board!r} on {platform!r}", "crt and qemu take none.", *known)
    return micro(_CHIPS[platform][str(board)])


def get_conv2d_relay_module() -> IRModule:
    """Return a small convolution of the int8 inputs `data` and `weight`, which gives int32."""
    data, weight = (
        relay.var("data", shape=(1, 3, 64, 64), dtype="int8"),
        relay.var("weight", shape=(8, 3, 5, 5), dtype="int8"),
    )
    return IRModule.from_expr(relay.nn.conv2d(data, weight, padding=(2, 2), kernel_size=(5, 5), out_dtype="int32"))


add_submodules(__name__, "utils")
