"""TFLite operators on values at the edges of their dtypes, and on rare options, against LiteRT."""

import numpy as np
import pytest
from support.tflite_models import Builder, Reference

import tenloom
from tenloom.frontend import UnsupportedError

SIZES = [0, 1e-30, 0.1, 0.7, 1, 2.5, 7, 127.9, 129, 255.5, 300.7, 32768, 70000.3, 1e9, 2**31, 5e9, 1e19, 3e38, np.inf]
HARD = np.array([*SIZES, *(-size for size in SIZES), np.nan], "float32")


def assert_same(content, *arrays):
    inputs = {f"t{number}": array for number, array in enumerate(arrays)}
    for ours, theirs in zip(tenloom.compile(content).run(inputs), Reference(content).run(inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_a_cast_from_floats_saturates(source):
    with np.errstate(over="ignore"):
        values, model = HARD.astype(source), Builder()
    operands = model.input(values.shape, source), model.constant(values)
    goals = "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"
    assert_same(model.finish(*(model.op("CAST", [x], model.tensor((), to)) for to in goals for x in operands)), values)


@pytest.mark.parametrize("kind", ["FLOOR_DIV", "FLOOR_MOD"])
def test_floor_division_of_floats_is_exact(kind):
    (a, b), model = np.meshgrid(HARD, HARD[HARD != 0]), Builder()
    operands = [model.input(a.shape, "float32") for _ in range(2)]
    assert_same(model.finish(model.op(kind, operands, model.tensor((), "float32"))), a, b)


def test_the_end_of_a_slice_may_be_an_offset_from_its_start():
    model, results = Builder(), []
    x = model.input((7,), "float32")
    for *numbers, begin_mask, end_mask in [
        (-3, 2, 1, 0, 0), (-2, 2, 1, 0, 0), (2, 3, 1, 1, 0), (2, 3, 1, 0, 1), (-9, 5, 2, 0, 0), (9, -3, -1, 0, 0),
        (2, -3, -2, 1, 0), (-2, -3, -1, 0, 1), (4, -3, 1, 0, 0),
    ]:  # fmt: skip
        operands = [x, *(model.constant([number]) for number in numbers)]
        options = {"offset": True, "begin_mask": begin_mask, "end_mask": end_mask}
        results.append(model.op("STRIDED_SLICE", operands, model.tensor((), "float32"), "StridedSlice", **options))
    assert_same(model.finish(*results), np.arange(7, dtype="float32"))


def test_fields_of_a_newer_schema_are_refused():
    model = Builder()
    y = model.dense(model.input((2, 5), "float32"), 3)
    options = model.graph.operators[0].builtinOptions
    options.quantSpec = []
    assert_same(model.finish(y), np.zeros((2, 5), "float32"))
    options.quantSpec = [1, 2, 3]
    with pytest.raises(UnsupportedError, match="FULLY_CONNECTED with quant_spec"):
        tenloom.compile(model.finish(y))
    options.quantSpec, model.graph.tensors[2].externalBuffer = None, 1
    with pytest.raises(UnsupportedError, match="a tensor that has external_buffer"):
        tenloom.compile(model.finish(y))
