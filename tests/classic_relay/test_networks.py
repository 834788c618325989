"""The networks of `relay.testing`."""

import math

import numpy as np
import pytest

import tenloom
from tenloom import relay
from tenloom.relay import testing
from tenloom.relay.testing import densenet, dqn, inception_v3, mobilenet, resnet, squeezenet, vgg

IMAGE = (3, 224, 224)


# The convolution and dense weights of each architecture, in millions.
@pytest.mark.parametrize(
    ("make", "millions"),
    [
        (lambda: resnet.get_net(2, 1000, 18), 11.68),
        (lambda: resnet.get_net(2, 1000, 50, (224, 224, 3), "NHWC"), 25.50),
        (lambda: mobilenet.mobile_net(1000, (2, *IMAGE)), 4.21),
        (lambda: vgg.get_net(2, IMAGE, 1000, "float32", 16), 138.34),
        (lambda: squeezenet.get_net(2, IMAGE, 1000, "1.0", "float32"), 1.24),
        (lambda: inception_v3.get_net(2, 1000, (3, 299, 299), "float32"), 23.80),
        (lambda: densenet.get_net(121, 1000, 2, IMAGE, "float32"), 7.89),
        (lambda: dqn.get_net(2, 1000), 2.20),
    ],
)
def test_a_network_has_the_size_of_its_architecture(make, millions):
    net = make()
    weights = [param.checked_type.concrete_shape for param in net.params if param.name_hint.endswith("weight")]
    assert round(sum(map(math.prod, weights)) / 1e6, 2) == millions
    assert (net.params[0].name_hint, net.ret_type.concrete_shape) == ("data", (2, 1000))


def test_workloads_follow_their_seed():
    net = testing.mlp.get_net(1)
    first, again, other = (testing.create_workload(net, seed=seed)[1]["fc1_weight"].numpy() for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.std() == pytest.approx(math.sqrt(2 / (784 + 128)), rel=0.02)


def test_calibration_keeps_the_signal_alive_and_the_layouts_agree():
    def run(net, params, images):
        return relay.build(net, params=params).run({"data": images})[0]

    images = np.random.default_rng(1).standard_normal((2, 3, 12, 12), "float32")
    module, params = resnet.get_workload(2, 10, 8, (3, 12, 12))
    fitted = {name: value.numpy() for name, value in testing.calibrate(module, params).items()}
    first, second = run(module, fitted, images)
    assert first.max() < 0.9 and np.abs(first - second).max() > 0.005
    moved = {name: value.transpose(2, 3, 1, 0) if value.ndim == 4 else value for name, value in fitted.items()}
    actual = run(resnet.get_net(2, 10, 8, (12, 12, 3), "NHWC"), moved, images.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(actual, [first, second], rtol=1e-3)


def test_calibrated_statistics_are_those_of_the_layer_s_input():
    data = relay.var("data", shape=(500, 3, 4))
    net = testing.layers.closed(testing.layers.batch_norm_infer(data * relay.const(3.0) + relay.const(5.0), name="bn"))
    params = testing.calibrate(*testing.create_workload(net))
    np.testing.assert_allclose([params["bn_moving_mean"], params["bn_moving_var"]], [[5] * 3, [9] * 3], rtol=0.1)


def test_unknown_choices_are_refused():
    for make, message in [
        (lambda: testing.network("resnet19"), "resnet18, resnet34"),
        (lambda: resnet.get_workload(num_layers=9, image_shape=(3, 28, 28)), "no ResNet of 9 layers"),
        (lambda: testing.create_workload(relay.nn.relu(relay.var("x", shape=(2,)))), "no rule to fill.*'x'"),
    ]:
        with pytest.raises(tenloom.ArgumentError, match=message):
            make()


def test_the_networks_that_make_images():
    assert testing.dcgan.get_net(2).ret_type.concrete_shape == (2, 3, 64, 64)
    assert testing.synthetic.get_workload()[0]["main"].ret_type.concrete_shape == (1, 3, 24, 12)
