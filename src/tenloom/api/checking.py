"""`check`: verifies a compiled kernel or model against an independent reference."""

import numbers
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
    """Run a compiled kernel or model, and compare it with a reference. Raise `MismatchError` if they differ.

    Inputs are random unless they are given, and follow from `seed`. `sizes` gives values to symbolic dimensions. Code
    for a `c` target runs on `board`, if one is given.

    A kernel is compared with its tensor expressions, and the result is a `CheckReport`. It may be given one input for
    each argument that is not an output. Each output is compared at `samples` elements (2048 by default), including its
    edges, and every element must have been written.

    A model is compared `against` "onnxruntime", "litert", "pytorch" or "reference", by default the first that can run
    it, and the result is a `ModelReport`. It may be given one dict of inputs. Otherwise it also gets hard inputs, such
    as masks, outliers and each symbolic dimension as 1. The relative error that the reference's own rounding does not
    explain must be within `tolerance`. With int8 or int4 `weights`, the model is also compared with a float32 build of
    the same quantized weights, and an unquantized build with the reference.
    """
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise check_refusal(f"seed is {seed!r:.80}", "Give a whole number, from zero up.")
    if not isinstance(sizes, Mapping | None):
        raise check_refusal(f"sizes is {sizes!r:.80}", 'Give a dict, such as {"batch": 5}.')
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
