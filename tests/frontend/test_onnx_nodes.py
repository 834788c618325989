"""A sample of ONNX's own node tests. `benchmarks/onnx_conformance.py` runs them all."""

import random
import runpy
from pathlib import Path

import pytest

from tenloom.frontend import UnsupportedError

conformance = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "onnx_conformance.py"))


@pytest.fixture(scope="module")
def cases():
    return conformance["node_cases"]()


def outcomes(cases, inputs):
    found = []
    for case in cases:
        try:
            found.append(conformance["check"](case, inputs))
        except UnsupportedError:
            found.append("refused")
        except Exception as error:
            error.add_note(case.name)
            raise
    return found


def test_one_case_of_each_operator(cases):
    shuffled = random.Random(0).sample(cases, len(cases))
    chosen = {case.model.graph.node[0].op_type: case for case in shuffled if len(case.model.graph.node) == 1}
    found = outcomes(chosen.values(), "declared")
    assert len(found) > 180
    assert found.count("refused") < len(found) / 5


@pytest.mark.parametrize("inputs, seed", [("declared", 1), ("symbolic", 2), ("constant", 3)])
@pytest.mark.slow
def test_a_random_sample(cases, inputs, seed):
    found = outcomes(random.Random(seed).sample(cases, 10), inputs)
    assert found.count("refused") <= len(found) / 2
