"""The networks that the model benchmarks use, as ONNX files. Needs the `networks` extra.

    python benchmarks/networks.py NAME...

A name is `WHISPER`, a key of `ARCHITECTURES`, which get random weights, or one of `PRETRAINED`, which are downloaded.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import platformdirs

FOLDER = Path(platformdirs.user_cache_dir("tenloom-networks"))
# The model type in Hugging Face's transformers, and what differs from its defaults.
ARCHITECTURES = {
    "resnet18": ("resnet", {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}),
    "resnet50": ("resnet", {}),
    "mobilenet_v1": ("mobilenet_v1", {"tf_padding": False}),
    "mobilenet_v2": ("mobilenet_v2", {"tf_padding": False}),
    "regnet": ("regnet", {"hidden_sizes": [48, 104, 208, 440], "depths": [1, 3, 6, 6], "groups_width": 8}),
    "convnext": ("convnext", {"layer_scale_init_value": 0.5}),
    "efficientnet": (
        "efficientnet",
        {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "initializer_range": 0.3},
    ),
    "vit_small": ("vit", {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}),
    "vit_base": ("vit", {}),
}
WHISPER = "whisper_encoder"  # Of Whisper-tiny, with random weights.
PRETRAINED = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "microsoft-resnet50": "microsoft/resnet-50",
    "distilgpt2": "distilbert/distilgpt2",
}
ANY = "any"
_LANGUAGE_MODELS = ("minilm", "distilgpt2")


def _export(module, example, path, name, **options):
    import torch

    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        scratch = path.with_suffix(".part")
        torch.onnx.export(module.eval(), (example,), scratch, input_names=[name], **options)
    scratch.replace(path)


def random_vision_network(name):
    """Real batch statistics keep the activations from vanishing, which would make any result compare equal."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind, changes = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(kind, num_labels=1000, **changes)
    network = first_output(transformers.AutoModelForImageClassification.from_config(config)).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        network(torch.randn(4, 3, 224, 224))
    return network


def first_output(network):
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, data):
            return self.network(data)[0]

    return FirstOutput()


def _whisper_encoder():
    import torch
    import transformers

    torch.manual_seed(0)
    return first_output(transformers.WhisperModel(transformers.WhisperConfig()).encoder)


def network_path(name, batch=1):
    """Return a network's file, making it on first use. A language model takes `ANY` batch."""
    path = FOLDER / (f"{name}.onnx" if batch == 1 or name in _LANGUAGE_MODELS else f"{name}_batch{batch}.onnx")
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        import huggingface_hub

        path.write_bytes(Path(huggingface_hub.hf_hub_download(PRETRAINED[name], "onnx/model.onnx")).read_bytes())
        return path

    import torch

    ((key, example),) = example_inputs(name, 16, 2 if batch == ANY else batch).items()
    example = torch.from_numpy(example)
    options = {"dynamo": False, "dynamic_axes": {key: {0: "batch"}} if batch == ANY else None}
    if name == WHISPER:
        _export(_whisper_encoder(), example, path, key, **options)
        return path
    if name not in PRETRAINED:
        _export(random_vision_network(name), example, path, key, **options)
        return path

    import transformers

    if name == "distilgpt2":
        network = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED[name], use_cache=False)
        tokens = torch.zeros(2, 16, dtype=torch.int64)
        sizes = [{0: "batch", 1: "length"}]
        _export(first_output(network), tokens, path, "input_ids", dynamic_shapes=sizes, external_data=False)
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(PRETRAINED[name])
        _export(first_output(network), example, path, key, **options)
    return path


def example_inputs(name, length=128, batch=1):
    """Return inputs for a network."""
    random = np.random.default_rng(length)
    tokens = random.integers(1000, 20000, (batch, length))
    if name == "minilm":
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    if name == "distilgpt2":
        return {"input_ids": tokens}
    if name == WHISPER:
        return {"features": random.standard_normal((batch, 80, 3000), "float32")}
    return {"image": random.standard_normal((batch, 3, 224, 224), "float32")}


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(network_path(each))
