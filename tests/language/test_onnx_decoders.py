"""Decoders with past and present inputs, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from support.onnx_models import expected, normal, parsed

import tenloom

TEXT = np.random.default_rng(0).integers(50, size=290).tolist()
PLAIN = """
    shape = Constant <value = int64[4] {0, 0, 2, 16}> ()
    heads = Reshape(x, shape) new = Transpose <perm=[0, 2, 1, 3]> (heads)
    "present.0.key" = Concat <axis=2> ("past_key_values.0.key", new)
    other = Neg(new) "present.0.value" = Concat <axis=2> ("past_key_values.0.value", other)
    keys = Transpose <perm=[0, 1, 3, 2]> ("present.0.key") products = MatMul(new, keys)
    one = Constant <value = int64 {1}> () counts = CumSum(attention_mask, one)
    last = Constant <value = int64[1] {-1}> () places = Unsqueeze(position_ids, last) own = Add(places, one)
    seen = LessOrEqual(counts, own) low = Constant <value = float {-1e30}> () scores = Where(seen, products, low)
    weights = Softmax(scores) mixed = MatMul(weights, "present.0.value") turned = Transpose <perm=[0, 2, 1, 3]> (mixed)
    flat = Constant <value = int64[3] {0, 0, 32}> () y = Reshape(turned, flat)
"""
FUSED = """
    axes = Constant <value = int64[1] {1}> () lengths = ReduceSum <keepdims=0> (attention_mask, axes)
    before = Sub(lengths, axes) seen = Cast <to=6> (before) shape = Shape(attention_mask)
    one = Constant <value = int64 {1}> () longest = Gather(shape, one)
    total = Cast <to=6> (longest) other = Neg(x)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention <num_heads=2, kv_num_heads=2>
        (x, x, other, "past_key_values.0.key", "past_key_values.0.value", seen, total)
"""


def decoder(attention):
    return parsed(
        f"""g (int64[b, n] input_ids, int64[b, total] attention_mask, int64[b, n] position_ids,
               float[b, 2, past, 16] "past_key_values.0.key", float[b, 2, past, 16] "past_key_values.0.value")
        => (logits, "present.0.key", "present.0.value") {{
            words = Gather(table, input_ids) at = Gather(positions, position_ids) x = Add(words, at)
            {attention} logits = MatMul(y, head) }}""",
        table=normal(50, 32) / 2,
        positions=normal(300, 32) / 2,
        head=normal(32, 50),
    )


@pytest.mark.parametrize("attention", [PLAIN, FUSED], ids=["plain", "fused"])
def test_a_decoder(attention, tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(model := decoder(attention), tmp_path / "onnx/model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"n_positions": 300}))
    tenloom.language_model(tmp_path / "onnx/model.onnx").save(tmp_path / "decoder.tlm")
    lm, ids = tenloom.load(tmp_path / "decoder.tlm"), np.array([TEXT])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    inputs |= {f"past_key_values.0.{name}": np.zeros((1, 2, 0, 16), "float32") for name in ("key", "value")}
    session = lm.session()
    whole = session.feed(TEXT, every=True)
    np.testing.assert_allclose(whole, expected(model, inputs)[0][0], atol=1e-4)
    twin = session.fork()
    session.rewind(7)
    twin.rewind(-1)
    assert lm.context == 300 and session._cache.length == 7
    np.testing.assert_array_equal(lm.feed([session, twin], [TEXT[7:12], TEXT[-1:]]), whole[[11, -1]])
    assert list(lm.generate_tokens(TEXT[:5], 99)) == list(lm.generate_tokens(TEXT[:5], 99, speculate=False))


def test_another_kind_of_model_is_refused():
    with pytest.raises(tenloom.ArgumentError, match="inputs x is not a decoder"):
        tenloom.language_model(parsed("g (float[3] x) => (y) { y = Neg(x) }"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"n_positions": 300,}', "config.json is not valid JSON"),
        ("[300]", "does not hold a JSON object"),
        ('{"n_positions": "300"}', "'300' as n_positions"),
        ('{"eos_token_id": ["</s>"]}', "as eos_token_id"),
    ],
)
def test_a_damaged_configuration_is_named(text, message, tmp_path):
    onnx.save(decoder(PLAIN), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(tenloom.FormatError, match=message):
        tenloom.language_model(tmp_path / "model.onnx")


def test_a_null_keeps_the_end_token_and_any_integer_is_a_context(tmp_path):
    onnx.save(decoder(PLAIN), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": list(range(50))}))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": None}))
    tenloom.language_model(tmp_path / "model.onnx", context=np.int64(9)).save(tmp_path / "decoder.tlm")
    lm = tenloom.load(tmp_path / "decoder.tlm")
    assert lm.context == 9 and list(lm.generate_tokens([1, 2], 3)) == []
