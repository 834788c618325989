"""`check`: verifies a compiled kernel or model against an independent reference."""

from collections.abc import Mapping
from typing import Any

from tenloom.api.kernel_checking import CheckReport, check_kernel, check_refusal

__all__ = ["CheckReport", "check"]

_SAMPLES = 2048


def check(
    module: Any,
    *inputs: Any,
    sizes: Mapping[Any, int] | None = None,
    samples: int | None = None,
    seed: int = 0,
    against: str | None = None,
    tolerance: float | None = None,
    board: Any = None,
) -> Any:
    """Run a kernel or a model, and compare it with its definition. Raise `MismatchError` if they differ.

    Inputs are random: signed, or in range if they are indices. `sizes` gives values to symbolic sizes.

    A kernel may be given an input for each argument but the outputs. Each output is compared at `samples`
    points (2048), edges included, or whole if it is smaller, and every element must have been written.

    A model may be given a dict of inputs. Otherwise it also gets hard ones, such as masks and outliers, and each
    symbolic size as 1. It is compared `against` "onnxruntime", "litert", "pytorch" or "reference", by default the
    first that can run it. What the reference's own rounding does not explain must be within `tolerance`.

    What was compiled for a `c` target runs on `board`, if one is given.
    """
    if board is not None:
        from tenloom.micro.boards.choosing import board_named  # Slow to import.

        board = board_named(board)
    if not hasattr(module, "run"):
        if against is not None or tolerance is not None:
            raise check_refusal(
                "against= and tolerance= are for models", "A kernel's tolerance follows from its definition."
            )
        return check_kernel(module, inputs, sizes, _SAMPLES if samples is None else samples, seed, board)
    if samples is not None:
        raise check_refusal("samples= is for kernels", "A model's outputs are compared whole.")
    if len(inputs) > 1:
        raise check_refusal(f"got {len(inputs)} inputs", "Give a model's inputs as one dict.")
    from tenloom.api.model_checking import check_model  # Slow to import.

    return check_model(module, *inputs, sizes=sizes, seed=seed, against=against, tolerance=tolerance, board=board)
