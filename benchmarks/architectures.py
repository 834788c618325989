"""Compiles Hugging Face architectures as they come, and compares each with eager PyTorch at three sizes.

    python benchmarks/architectures.py [NAME ...]

Each has a small configuration and random weights, so nothing is downloaded. Every tensor of its result is compared,
key-value caches included. Any model type of `transformers` can be named, as `text:NAME`, `vision:NAME` or `wave:NAME`.
"""

import argparse
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers

import tenloom
from tenloom.frontend.pytorch.structures import Flattening

TOLERANCE = 1e-4  # In relative norm.
VOCABULARY, IMAGE = 99, 32

# Each is set where a configuration has it.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "embedding_size", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["pooler_hidden_size", "projection_dim", "true_hidden_size", "intra_bottleneck_size"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"], 48),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 24),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "num_heads", "encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "patch_size", "state_size"], 8),
    **dict.fromkeys(["num_local_experts", "num_experts", "rotary_dim"], 4),
    "num_key_value_heads": 2, "num_experts_per_tok": 2, "vocab_size": VOCABULARY, "image_size": IMAGE,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
WAVE = {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 3), "num_conv_pos_embeddings": 16}
WAVE |= {"num_conv_pos_embedding_groups": 2, "num_feat_extract_layers": 2}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}


class Kind(NamedTuple):
    """The symbolic shapes of a model's inputs, and three sets of sizes, of which the first is the example's."""

    shapes: dict[str, tuple]
    sizes: list[dict[str, int]]
    head: Callable = transformers.AutoModel.from_config


LENGTHS = [{"batch": 2, "length": 7, "target": 5}, {"batch": 3, "length": 19, "target": 2}]
LENGTHS.append({"batch": 1, "length": 4, "target": 9})
TOKENS = dict.fromkeys(["input_ids", "attention_mask"], ("batch", "length"))
TARGET = {"decoder_input_ids": ("batch", "target")}
BATCHES = [{"batch": 2}, {"batch": 5}, {"batch": 1}]
PICTURES = [{"batch": 2, "height": 64, "width": 96}, {"batch": 3, "height": 75, "width": 67}]
PICTURES.append({"batch": 1, "height": 128, "width": 64})
SAMPLES = [{"batch": 2, "samples": 400}, {"batch": 3, "samples": 733}, {"batch": 1, "samples": 250}]
KINDS = {
    "text": Kind(TOKENS, LENGTHS),
    "decoder": Kind(TOKENS, LENGTHS, transformers.AutoModelForCausalLM.from_config),
    "translator": Kind(TOKENS | TARGET, LENGTHS, transformers.AutoModelForSeq2SeqLM.from_config),
    "patches": Kind({"pixel_values": ("batch", 3, IMAGE, IMAGE)}, BATCHES),
    "vision": Kind({"pixel_values": ("batch", 3, "height", "width")}, PICTURES),
    "pairs": Kind(TOKENS | {"pixel_values": ("batch", 3, IMAGE, IMAGE)}, LENGTHS),
    "wave": Kind({"input_values": ("batch", "samples")}, SAMPLES),
    "speech": Kind({"input_features": ("batch", 16, 40)} | TARGET, LENGTHS),
    "spectrogram": Kind({"input_values": ("batch", 48, 24)}, BATCHES),
}
ARCHITECTURES = {
    **{name: ("text", {}) for name in ("bert", "roberta", "distilbert", "albert", "electra", "mpnet", "modernbert")},
    "deberta": ("text", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "deberta-v2": ("text", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 8}),
    **{name: ("decoder", {}) for name in ("llama", "mixtral", "qwen2", "qwen3", "gemma2", "phi3", "gpt2", "gpt_neox")},
    **{name: ("decoder", {}) for name in ("opt", "bloom", "falcon", "gptj", "mamba")},
    "mistral": ("decoder", {"sliding_window": 12}),
    **{name: ("translator", {}) for name in ("t5", "bart", "marian")},
    **{name: ("patches", {}) for name in ("vit", "dinov2")},
    "beit": ("patches", {"use_relative_position_bias": True}),
    "swin": ("patches", {"patch_size": 2, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}),
    "resnet": ("vision", STAGES),
    "convnext": ("vision", STAGES | {"patch_size": 4, "num_stages": 4}),
    "mobilenet_v2": ("vision", {"depth_multiplier": 0.25, "initializer_range": 0.3}),
    "segformer": ("vision", STAGES | {"num_attention_heads": [1, 2, 2, 4]}),
    "clip": ("pairs", {}),
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), ("wave", WAVE)),
    "whisper": ("speech", {"num_mel_bins": 16, "max_source_positions": 20}),
    "audio-spectrogram-transformer": ("spectrogram", {"max_length": 48, "num_mel_bins": 24}),
}


def small(configuration, changes):
    """Return the arguments that make a configuration, and those within it, small."""
    own = configuration.to_dict()
    names = {name: configuration.attribute_map.get(name, name) for name in SMALL}
    chosen = {own_name: SMALL[name] for name, own_name in names.items() if type(own.get(own_name)) is int}
    chosen |= {"num_key_value_heads": 2} if "num_key_value_heads" in own else {}
    inner = {name: getattr(configuration, name) for name in configuration.sub_configs}
    return chosen | {name: small(each, {}) for name, each in inner.items() if each is not None} | changes


def made(name, kind, changes):
    """Return a small model with random weights."""
    torch.manual_seed(0)
    configuration = transformers.AutoConfig.for_model(name)
    return kind.head(type(configuration)(**small(configuration, changes))).eval()


def inputs_of(kind, sizes):
    """Return random inputs. The last row of a mask ends in padding."""
    inputs = {}
    for name, symbolic in kind.shapes.items():
        shape = [sizes.get(size, size) for size in symbolic]
        if name == "attention_mask":
            inputs[name] = torch.ones(shape, dtype=torch.int64)
            inputs[name][-1, -2:] = 0
        else:
            inputs[name] = torch.randint(3, VOCABULARY, shape) if name.endswith("ids") else torch.randn(shape)
    return inputs


def error_of(ours, theirs):
    """Return the greatest relative error among the tensors of two results, which must have one structure."""
    flat = Flattening(), Flattening()
    for each, result in zip(flat, (ours, theirs), strict=True):
        each.add(result, "result")
    assert type(ours) is type(theirs) and flat[0].leaves.keys() == flat[1].leaves.keys(), "the structures differ"
    assert flat[0].integers == flat[1].integers, "the integers differ"
    errors = []
    for name, expected in flat[1].leaves.items():
        actual = flat[0].leaves[name]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), f"the types of {name} differ"
        distance = (actual.double() - expected.double()).norm()
        errors.append(distance / expected.double().norm() if distance else distance)
    return torch.stack(errors).max().item()


@torch.no_grad()
def compare(name):
    """Return an architecture's greatest error, the seconds that compiling took, and its number of builds."""
    given, _, name = name.rpartition(":")
    kind, changes = (given, WAVE if given == "wave" else {}) if given else ARCHITECTURES[name]
    kind = KINDS[kind]
    module, start = made(name, kind, changes), time.perf_counter()
    model = tenloom.compile(module, kind.shapes, example_inputs=inputs_of(kind, kind.sizes[0]))
    seconds, cases = time.perf_counter() - start, [inputs_of(kind, sizes) for sizes in kind.sizes]
    errors = torch.tensor([error_of(model(**inputs), module(**inputs)) for inputs in cases])
    return errors.max().item(), seconds, 1 + len(model._variants._built)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--tracebacks", action="store_true")
    arguments, agreeing = parser.parse_args(), 0
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    print("| Architecture | Greatest error | Seconds to compile | Builds for three sizes |\n|---|---|---|---|")
    for name in arguments.names:
        try:
            error, seconds, builds = compare(name)
        except Exception as failure:
            print(f"| {name} | {type(failure).__name__}: {' '.join(str(failure).split())[:400]} | | |", flush=True)
            if arguments.tracebacks:
                traceback.print_exc()
            continue
        agreeing += error <= TOLERANCE
        print(f"| {name} | {error:.1e} | {seconds:.1f} | {builds} |", flush=True)
    print(f"\n{agreeing} of {len(arguments.names)} agree with eager PyTorch to {TOLERANCE:g}.")
    return agreeing < len(arguments.names) * 0.95


if __name__ == "__main__":
    sys.exit(main())
