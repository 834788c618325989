"""`tvm.target.target`."""

from collections.abc import Sequence

from tenloom.target import Target

__all__ = ["Target", "arm_cpu", "create", "cuda", "current_target"]

create, current_target = Target, Target.current


def _with_options(text: str, options: str | Sequence[str] | None) -> Target:
    return Target(" ".join([text, *([options] if isinstance(options, str) else options or [])]))


def cuda(model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None) -> Target:
    """Return a CUDA target."""
    return _with_options(f"cuda -model={model}" + (f" -arch={arch}" if arch else ""), options)


def arm_cpu(model: str = "unknown", options: str | Sequence[str] | None = None) -> Target:
    """Return a target labelled as an Arm CPU. It is for this machine unless `options` give `-mtriple`."""
    return _with_options(f"llvm -device=arm_cpu -model={model}", options)
