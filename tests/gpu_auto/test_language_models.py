"""A decoder on a GPU, with its key-value cache there, against transformers."""

import pytest
from support.needs import needs_package

import tenloom


@pytest.mark.slow
def test_greedy_tokens_are_those_of_transformers(kind):
    torch, _ = needs_package("torch"), needs_package("transformers")
    from support.language import decoder, tokens

    module, text = decoder("llama", num_hidden_layers=1), list(tokens(9))
    ours = list(tenloom.language_model(module, target=kind, cache="float32").generate_tokens(text, 6))
    with torch.no_grad():
        logits = module(torch.tensor([text + ours])).logits[0]
    assert len(ours) == 6 and ours == logits[len(text) - 1 : -1].argmax(-1).tolist()
