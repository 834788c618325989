"""Decoders from their own code, against eager PyTorch."""

import itertools

import numpy as np
import pytest
from support.language import decoder, eager_logits, tokens
from support.needs import needs_package

import tenloom

CHANGES = {
    "gpt2": {},
    "qwen3": {"head_dim": 24},
    "gemma2": {"head_dim": 16, "sliding_window": 6},
    "phi": {},
    "mistral": {"sliding_window": 6},
    "mixtral": {"num_local_experts": 4, "num_hidden_layers": 1},
    "mamba": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bloom": {},
}
TEXT = tokens(300)


def error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def assert_same_bits_however_fed(lm):
    """Return the logits of the text."""
    whole, session = lm.session().feed(TEXT, every=True), lm.session()
    for start, end in itertools.pairwise([0, 1, 8, 9, 255, 256, 259, 300]):
        np.testing.assert_array_equal(session.feed(TEXT[start:end], every=True), whole[start:end])
    sessions, lengths, counts = [session.fork() for _ in range(3)], (0, 257, 30), (5, 1, 9)
    for each, length in zip(sessions, lengths, strict=True):
        each.rewind(length)
    results = lm.feed(sessions, [TEXT[at : at + n] for at, n in zip(lengths, counts, strict=True)])
    np.testing.assert_array_equal(results, whole[[4, 257, 38]])
    return whole


@pytest.mark.parametrize("kind", CHANGES)
@pytest.mark.slow
def test_an_architecture(kind):
    module = decoder(kind, **CHANGES[kind])
    lm = tenloom.language_model(module)
    assert error(assert_same_bits_however_fed(lm), eager_logits(module, TEXT)) < 1e-5
    generated = list(lm.generate_tokens(TEXT[:9], 25))
    assert generated == eager_logits(module, TEXT[:9] + generated)[8:-1].argmax(1).tolist()


@pytest.mark.parametrize(
    "precision, weights, bits, tolerance",
    [(None, None, 16, 1e-5), ("high", None, 16.5, 3e-3), (None, "int8", 8.3, 0.06), ("highest", "int4", 6.8, 0.6)],
)
@pytest.mark.slow
def test_weights_stay_narrow_and_tied_ones_are_stored_once(precision, weights, bits, tolerance):
    sizes = {"hidden_size": 192, "intermediate_size": 192, "num_attention_heads": 2, "vocab_size": 2016}
    module = decoder("llama", num_hidden_layers=1, tie_word_embeddings=True, **sizes).bfloat16()
    lm = tenloom.language_model(module, precision=precision, weights=weights, target="llvm -mcpu=znver2")
    assert lm.model._program.constants.nbytes * 8 < 1.03 * bits * module.num_parameters()
    assert module.dtype == needs_package("torch").bfloat16 and module.config._attn_implementation == "sdpa"
    logits = assert_same_bits_however_fed(lm)
    assert error(logits, eager_logits(module.float(), TEXT)) < tolerance
    lm.model._threads = 1
    np.testing.assert_array_equal(lm.session().feed(TEXT), logits[-1])


def test_an_encoder_is_refused():
    transformers = needs_package("transformers")
    module = transformers.BertModel(transformers.BertConfig(hidden_size=24, num_hidden_layers=1, intermediate_size=8))
    with pytest.raises(tenloom.TenloomError, match="BertModel is not a decoder"):
        tenloom.language_model(module)
