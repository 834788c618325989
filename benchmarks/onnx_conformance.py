"""Runs the node tests that come with the `onnx` package, through `tenloom.compile`.

    python benchmarks/onnx_conformance.py [PATTERN] [--inputs declared|symbolic|constant] [--refusals]

A case passes, at its own tolerance, or is refused by name. Any other outcome makes the exit code 1, but for
"rounding": the result misses that tolerance by less than one step of its dtype at its largest element,
and "random": no other generator gives the expected numbers, so only the dtype and the shape are compared.
"""

import argparse
import faulthandler
import re
import sys
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import tenloom
from tenloom.frontend import UnsupportedError
from tenloom.frontend.onnx.survey import is_random


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _agreement(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"got {actual.dtype}{actual.shape}"
    if is_random(case.model):
        return "random"
    if expected.dtype.name.startswith(("bool", "int", "uint")):
        np.testing.assert_array_equal(actual, expected)
        return "passed"
    # ONNX's own runner allows bfloat16 this much.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    step = float(ml_dtypes.finfo(expected.dtype).eps)
    actual, expected = actual.astype("float64"), expected.astype("float64")
    if np.allclose(actual, expected, rtol, case.atol, equal_nan=True):
        return "passed"
    # A case with no absolute tolerance is about its small elements.
    slack = step * np.abs(expected).max(initial=0, where=np.isfinite(expected)) if case.atol else 0
    np.testing.assert_allclose(actual, expected, rtol, case.atol + slack)
    return "rounding"


def _with_symbolic_sizes(model):
    """Give a name of its own to each size above 1 of each input."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            if size.dim_value > 1:
                size.dim_param = f"{value.name}{axis}"
    return model


def check(case, inputs="declared"):
    """Return "passed", "rounding" or "random". Raise `UnsupportedError` if refused, and `AssertionError` if wrong."""
    model = tenloom.compile(_with_symbolic_sizes(case.model) if inputs == "symbolic" else case.model)
    outcomes = set()
    for given, outputs in case.data_sets:
        arrays = {spec.name: _array(value) for spec, value in zip(model.inputs, given, strict=True)}
        results = tenloom.compile(case.model, values=arrays).run({}) if inputs == "constant" else model.run(arrays)
        outcomes.update(_agreement(a, _array(b), case) for a, b in zip(results, outputs, strict=True))
    return max(outcomes, key=["passed", "rounding", "random"].index)


def _outcome(case, inputs):
    try:
        return check(case, inputs), ""
    except UnsupportedError as error:
        return "refused", error
    except AssertionError as error:
        return "wrong", error
    except Exception as error:
        return "failed", repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names of the cases")
    forms = ["declared", "symbolic", "constant"]
    parser.add_argument(
        "--inputs", choices=forms, default=forms[0], help="make their sizes symbols, or fix their values"
    )
    parser.add_argument("--refusals", action="store_true", help="also say why each refused case is refused")
    options = parser.parse_args()
    faulthandler.enable()
    counts = Counter(passed=0, rounding=0, random=0, refused=0, wrong=0, failed=0)
    for case in node_cases():
        if re.search(options.pattern, case.name):
            outcome, why = _outcome(case, options.inputs)
            counts[outcome] += 1
            if outcome != "passed" and (outcome != "refused" or options.refusals):
                print(f"{outcome} {case.name}: {' '.join(str(why).split())[:400]}", flush=True)
    print(f"onnx {onnx.__version__}, {counts.total()} cases:", ", ".join(f"{n} {name}" for name, n in counts.items()))
    return 1 if counts["wrong"] or counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
