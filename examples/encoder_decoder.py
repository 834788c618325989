"""The decoder of an encoder-decoder model, such as T5 or Whisper, with its cache as state. Needs `transformers`."""

import numpy as np
import torch
import transformers

import tenloom


class Step(torch.nn.Module):
    """Takes a token, and each layer's keys and values: the decoder's own so far, and those of the encoder's output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, token, past, cross):
        own, theirs = (transformers.DynamicCache(zip(x[::2], x[1::2], strict=True)) for x in (past, cross))
        # With its keys and values in the cache, only the length of the encoder's output matters.
        encoded = transformers.modeling_outputs.BaseModelOutput(cross[0].new_zeros(1, cross[0].shape[2], 1))
        cache = transformers.EncoderDecoderCache(own, theirs)
        result = self.model(decoder_input_ids=token, encoder_outputs=encoded, cache=cache, use_cache=True)
        return {"logits": result.logits, "present": flat(own)}


def flat(cache):
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]


def example_inputs(model, **encoder_inputs):
    """Run the encoder and two steps in PyTorch, and return the arguments of the next step."""
    start = torch.full((1, 2), model.config.decoder_start_token_id)
    with torch.no_grad():
        cache = model(**encoder_inputs, decoder_input_ids=start, use_cache=True).past_key_values
    return start[:, :1], flat(cache.self_attention_cache), flat(cache.cross_attention_cache)


def compiled_step(model, example, **options):
    _, past, _ = example
    shapes = {"past": (1, past[0].shape[1], "seen", past[0].shape[3])}
    state = {f"past.{at}": f"present.{at}" for at in range(len(past))}
    return tenloom.compile(Step(model), shapes, example_inputs=example, state=state, **options)


def greedy(step, start, cross, count):
    """Return the tokens after `start`. The session appends to its cache in place."""
    session, tokens = step.session(), [start]
    inputs = {f"cross.{at}": each.contiguous().numpy() for at, each in enumerate(cross)}
    for _ in range(count):
        [logits] = session.run({"token": np.array([tokens[-1:]]), **inputs})
        tokens.append(int(logits.argmax()))
    return tokens[1:]


if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "d_model": 48, "d_kv": 12, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=3.0)
    t5 = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager").eval()
    text = torch.randint(2, 99, (1, 17))
    example = example_inputs(t5, input_ids=text)
    tokens = greedy(compiled_step(t5, example), 0, example[2], 12)
    assert (
        tokens == t5(input_ids=text, decoder_input_ids=torch.tensor([[0, *tokens[:-1]]])).logits[0].argmax(1).tolist()
    )
    print(tokens)
