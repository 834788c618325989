"""Whole CoreML models: their inputs and outputs, their files, and what is refused."""

import numpy as np
import pytest
from support.coreml import assert_close, builder, coremltools, run

import tenloom
from tenloom.classic import tvm
from tenloom.frontend.coreml import from_coreml, importer

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0, 255, (3, 3, 4, 5)).astype("float32")
WEIGHT = RANDOM.standard_normal((4, 60), "float32") / 1000


def scores(net, output="y"):
    net.add_flatten("flatten", 0, "x", "flat")
    net.add_inner_product("dense", WEIGHT, None, 60, 4, False, "flat", "logits")
    net.add_softmax("softmax", "logits", output)
    return net


def probabilities(images):
    powers = np.exp(images.reshape(*images.shape[:-3], 60) @ WEIGHT.T)
    return powers / powers.sum(-1, keepdims=True)


@pytest.fixture
def net():
    return scores(builder({"x": (3, 4, 5)}, {"y": (4,)}))


def test_a_file_compiles_with_its_declared_shapes_or_any_batch(net, tmp_path):
    path = tmp_path / "net.mlmodel"
    coremltools().models.utils.save_spec(net.spec, str(path))
    model = tenloom.compile(path)
    assert [str(each) for each in (*model.inputs, *model.outputs)] == ["x: float32[3, 4, 5]", "y: float32[4]"]
    assert_close(model.run({"x": IMAGES[0]})[0], probabilities(IMAGES[0]))
    model = tenloom.compile(path, {"x": ("batch", 3, 4, 5)})
    for count in (1, 3):
        assert_close(model.run({"x": IMAGES[:count]})[0], probabilities(IMAGES[:count]))


def test_a_classifier_gives_its_probabilities():
    net = scores(builder({"x": (3, 4, 5)}, ["probabilities"], mode="classifier"), "probabilities")
    net.set_class_labels(["ant", "bee", "cat", "dog"])
    (actual,) = run(net, x=IMAGES)
    assert_close(actual, probabilities(IMAGES))


@pytest.mark.parametrize("exact", [False, True])
def test_a_regressor_of_vectors(exact):
    net = builder({"x": (60,)}, {"y": (4,)}, mode="regressor", disable_rank5_shape_mapping=exact)
    net.add_inner_product("dense", WEIGHT, None, 60, 4, False, "x", "y")
    assert_close(run(net, x=IMAGES.reshape(3, 60))[0], IMAGES.reshape(3, 60) @ WEIGHT.T)


@pytest.mark.parametrize(
    ("channels", "is_bgr", "biases"), [(3, False, [1, 2, 3]), (3, True, [3, 2, 1]), (1, False, [4])]
)
def test_images_are_preprocessed(channels, is_bgr, biases):
    net, images = builder({"x": (channels, 4, 5)}), IMAGES[:, :channels]
    net.add_activation("copy", "LINEAR", "x", "y", [1, 0])
    net.set_pre_processing_parameters(["x"], is_bgr, 1, 2, 3, 4, image_scale=0.5)
    step = net.nn_spec.preprocessing.add(featureName="x")
    step.meanImage.meanImage.extend(images[0].flat)
    assert_close(run(net, x=images)[0], 0.5 * images + np.reshape(biases, (-1, 1, 1)) - images[0])


def test_the_classic_importer_returns_the_weights_as_parameters(net):
    module, params = tvm.relay.frontend.from_coreml(coremltools().models.MLModel(net.spec), {"x": IMAGES.shape})
    assert [param.name_hint for param in module["main"].params] == ["x", *params]
    np.testing.assert_array_equal(params["_param_1"].numpy(), WEIGHT)
    assert_close(
        tvm.relay.create_executor("graph", module, params=params).evaluate()(IMAGES).numpy(), probabilities(IMAGES)
    )


def test_every_unsupported_layer_is_listed_at_once(net):
    net.add_mvn("first", "x", "a")
    net.add_mvn("second", "x", "b")
    net.add_crop("edge", 1, 1, 1, 1, [0, 0], ["x"], "c")
    net.add_convolution(
        "up", 3, 3, 2, 2, 1, 1, "valid", 1, np.ones((2, 2, 3, 3)), None, False, True, dilation_factors=[2, 2]
    )
    listed = "mvn: 'first', 'second'\n  crop: 'edge'\n  deconvolution with dilation: 'up'"
    with pytest.raises(tvm.error.OpNotImplemented, match=listed):
        tvm.relay.frontend.from_coreml(net.spec)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda spec, dense: dense.innerProduct.weights.floatValue.pop(), r"(?s)'dense'.*239 values.*needs 240"),
        (lambda spec, dense: dense.input.append("x"), "it has 2 inputs"),
        (lambda spec, dense: dense.output.append("more"), "names 2 outputs, but makes 1"),
        (lambda spec, dense: spec.neuralNetwork.layers.pop(0), "reads 'flat', which no input"),
        (lambda spec, dense: spec.neuralNetwork.layers.pop(), "no layer gives the output 'y'"),
        (lambda spec, dense: spec.description.input[0].type.stringType.SetInParent(), "'x' is a stringType"),
        (lambda spec, dense: spec.mlProgram.SetInParent(), "mlProgram, not a neural network"),
        (lambda spec, dense: setattr(spec.neuralNetwork.layers[0].flatten, "mode", 7), "its mode is 7"),
    ],
)
def test_a_malformed_model_is_refused_with_the_cause(net, damage, message):
    damage(net.spec, net.spec.neuralNetwork.layers[1])
    with pytest.raises(tenloom.ProgramError, match=message):
        from_coreml(net.spec)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"image": (3, 4, 5)}, "no input 'image'"),
        ({"x": (3, -1, 5)}, "-1, given for 'x', is not a size"),
        ({"x": (3, True, 5)}, "True, given for 'x', is not a size"),
        ({"x": 3}, "the shape of the input 'x' is 3"),
        ({"x": (1, 3, 4, 6)}, "layer 'dense' is malformed"),
        ([3, 4, 5], "not a dict"),
    ],
)
def test_wrong_shapes_are_refused(net, shapes, message):
    with pytest.raises(tenloom.TenloomError, match=message):
        from_coreml(net.spec, shapes)


def test_none_keeps_a_declared_size(net):
    (kept,), (declared,) = from_coreml(net.spec, {"x": (None, 4, None)}).params, from_coreml(net.spec).params
    assert kept.checked_type == declared.checked_type


def test_files_that_hold_no_model_are_refused(net, tmp_path):
    path = tmp_path / "net.mlmodel"
    for content in (b"", b"some text\n", net.spec.SerializeToString()[:-100]):
        path.write_bytes(content)
        with pytest.raises(tenloom.FormatError, match=r"net\.mlmodel.*cut short"):
            tenloom.compile(path)


def test_a_model_past_the_limit_is_refused(net, monkeypatch):
    monkeypatch.setattr(importer, "MAX_LAYERS", 2)
    with pytest.raises(tenloom.ProgramError, match="3 layers, and the limit is 2"):
        from_coreml(net.spec)


def _numbers(message):
    """Yield each setting that is one integer or a short list of them."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None and field.type in (field.TYPE_UINT64, field.TYPE_INT64):
            yield message, field
        elif field.message_type is not None and not field.is_repeated and message.HasField(field.name):
            yield from _numbers(getattr(message, field.name))


def test_any_wrong_size_is_imported_or_refused_by_its_layer():
    net, kernel = builder({"x": (4, 6, 6)}), np.ones((3, 3, 4, 4))
    net.add_convolution("a", 4, 4, 3, 3, 1, 1, "same", 1, kernel, None, False, input_name="x", output_name="a")
    net.add_convolution("b", 4, 4, 3, 3, 2, 2, "same", 1, kernel, None, False, True, (12, 12), "a", "b")
    net.add_pooling("c", 2, 2, 2, 2, "AVERAGE", "INCLUDE_LAST_PIXEL", "b", "c")
    net.add_upsample("d", 2, 2, "c", "d")
    net.add_lrn("e", "d", "e", 1, 1, 3)
    net.add_scale("f", np.ones(4), None, False, "e", "f", [4])
    net.add_permute("g", (0, 1, 3, 2), "f", "g")
    net.add_reshape("h", "g", "h", (1, 2, 24, 12), 1)
    net.add_split("i", "h", ["y", "z"])
    refusals = []
    for message, field in [each for layer in net.nn_spec.layers for each in _numbers(layer)]:
        saved = type(message)()
        saved.CopyFrom(message)
        for wrong in ([0], [5], [0, 0], [7, 100], [1, 1, 1]):
            message.ClearField(field.name)
            message.MergeFrom(type(message)(**{field.name: wrong if field.is_repeated else wrong[0]}))
            try:
                from_coreml(net.spec)
            except tenloom.ProgramError as error:
                refusals.append(str(error))
        message.CopyFrom(saved)
    assert len(refusals) > 50 and all("layer" in message for message in refusals)


@pytest.mark.parametrize(("count", "declared"), [(1, 1), (3, 1), (3, 3)])
def test_an_output_that_declares_a_batch_gets_no_second_one(count, declared):
    net = builder({"x": (3, 4, 5)}, {"y": (declared, 3, 4, 5)})
    net.add_activation("relu", "RELU", "x", "y")
    assert_close(run(net, x=IMAGES[:count])[0], IMAGES[:count])
    net = scores(builder({"x": (3, 4, 5)}, {"y": (declared, 4)}))
    assert_close(run(net, x=IMAGES[:count])[0], probabilities(IMAGES[:count]))
