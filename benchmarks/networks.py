"""The networks that the model benchmarks use, as ONNX files. Needs the `networks` extra.

    python benchmarks/networks.py NAME...

A name is a key of `ARCHITECTURES`, which get random weights, or of `PRETRAINED`, which are downloaded.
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
    "vit": ("vit", {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}),
}
PRETRAINED = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "microsoft-resnet50": "microsoft/resnet-50",
    "distilgpt2": "distilbert/distilgpt2",
}


def _export(module, example, path, name, **options):
    import torch

    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        scratch = path.with_suffix(".part")
        torch.onnx.export(module.eval(), (example,), scratch, input_names=[name], **(options or {"dynamo": False}))
    scratch.replace(path)


def _random_vision_network(name):
    """Real batch statistics keep the activations from vanishing, which would make any result compare equal."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind, changes = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(kind, num_labels=1000, **changes)
    network = _logits_only(transformers.AutoModelForImageClassification.from_config(config)).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        network(torch.randn(4, 3, 224, 224))
    return network


def _logits_only(network):
    import torch

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, data):
            return self.network(data).logits

    return Logits()


def network_path(name):
    """Return a network's file, making it on first use."""
    path = FOLDER / f"{name}.onnx"
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        import huggingface_hub

        path.write_bytes(Path(huggingface_hub.hf_hub_download(PRETRAINED[name], "onnx/model.onnx")).read_bytes())
        return path

    import torch

    image = torch.zeros(1, 3, 224, 224)
    if name not in PRETRAINED:
        _export(_random_vision_network(name), image, path, "image")
        return path

    import transformers

    if name == "distilgpt2":
        network = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED[name], use_cache=False)
        tokens = torch.zeros(2, 16, dtype=torch.int64)
        sizes = [{0: "batch", 1: "length"}]
        _export(_logits_only(network), tokens, path, "input_ids", dynamic_shapes=sizes, external_data=False)
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(PRETRAINED[name])
        _export(_logits_only(network), image, path, "image")
    return path


def example_inputs(name, length=128):
    """Return inputs of batch 1 for a network."""
    random = np.random.default_rng(length)
    tokens = random.integers(1000, 20000, (1, length))
    if name == "minilm":
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return {"input_ids": tokens} if name == "distilgpt2" else {"image": random.standard_normal((1, 3, 224, 224), "f")}


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(network_path(each))
