"""Runs the node tests that come with the `onnx` package, through `tenloom.compile`.

    python benchmarks/onnx_conformance.py [PATTERN] [--refusals]

A case passes, at its own tolerance, or is refused by name. Any other outcome makes the exit code 1.
"""

import argparse
import faulthandler
import re
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import tenloom
from tenloom.frontend import UnsupportedError


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _compare(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"got {actual.dtype}{actual.shape}"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        # ONNX's own runner allows bfloat16 this much.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), rtol, case.atol)


def check(case):
    """Raise `UnsupportedError` if a case is refused, and `AssertionError` if its result is wrong."""
    model = tenloom.compile(case.model)
    for inputs, outputs in case.data_sets:
        results = model.run({spec.name: _array(value) for spec, value in zip(model.inputs, inputs, strict=True)})
        for actual, expected in zip(results, outputs, strict=True):
            _compare(actual, _array(expected), case)


def _outcome(case):
    try:
        check(case)
    except UnsupportedError as error:
        return "refused", error
    except AssertionError as error:
        return "wrong", error
    except Exception as error:
        return "failed", repr(error)
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names of the cases")
    parser.add_argument("--refusals", action="store_true", help="also say why each refused case is refused")
    options = parser.parse_args()
    faulthandler.enable()
    counts = Counter(passed=0, refused=0, wrong=0, failed=0)
    for case in node_cases():
        if re.search(options.pattern, case.name):
            outcome, why = _outcome(case)
            counts[outcome] += 1
            if outcome in ("wrong", "failed") or (outcome == "refused" and options.refusals):
                print(f"{outcome} {case.name}: {' '.join(str(why).split())[:400]}", flush=True)
    print(f"onnx {onnx.__version__}, {counts.total()} cases:", ", ".join(f"{n} {name}" for name, n in counts.items()))
    return 1 if counts["wrong"] or counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
