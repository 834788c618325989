"""Models of many kinds, as ONNX files whose sizes are symbolic, each with a small and a large input.

    python benchmarks/zoo.py [NAME...]

Needs the `networks` extra. Those that are not downloaded get random weights. Files in the folder that
`TENLOOM_BENCHMARK_MODELS` names are added, if their inputs are described here.
"""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import networks
import numpy as np
import programs


class Entry(NamedTuple):
    """`inputs` makes them from the values of the sizes. Without a `path`, `module` is exported with `axes` symbolic."""

    inputs: Callable
    small: tuple
    large: tuple
    module: Callable | None = None
    axes: dict | None = None
    path: Callable | None = None


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def tokens(*shape):
    return np.random.default_rng(shape).integers(100, 20_000, shape)


def layers(name, *arguments, **options):
    def make():
        import zoo_layers

        return getattr(zoo_layers, name)(*arguments, **options)

    return make


def transformer(kind, part=None, head="AutoModel", **changes):
    def make():
        import transformers

        config = transformers.AutoConfig.for_model(kind, **changes)
        network = getattr(transformers, head).from_config(config, attn_implementation="eager")
        return networks.first_output(getattr(network, part) if part else network)

    return make


def vision(module, small=(1, 224, 224), large=(4, 224, 224), axes=("batch", None, "height", "width"), channels=3):
    return Entry(lambda n, *size: {"image": normal(n, channels, *size)}, small, large, module, {"image": axes})


def classifier(name, **options):
    return vision(functools.partial(networks.random_vision_network, name), **options)


def text(module, small=(1, 9), large=(2, 200)):
    return Entry(lambda *size: {"ids": tokens(*size)}, small, large, module, {"ids": ("batch", "length")})


def signal(module, small, large, axes, shape):
    return Entry(lambda *size: {"x": normal(*shape(*size))}, small, large, module, {"x": axes})


def recurrent(kind, features, hidden, **options):
    def make():
        import torch

        return layers("Recurrent", getattr(torch.nn, kind), features, hidden, **options)()

    return signal(make, (1, 50), (8, 200), ("batch", "steps"), lambda *size: (*size, features))


def sentence(batch, length):
    return networks.example_inputs("minilm", length, batch)


def speech(count):
    return {"input": programs.tokens(count), "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}


def voice_activity(batch):
    return {"input": normal(batch, 576) / 9, "state": normal(2, batch, 128) / 9, "sr": np.array(16_000)}


CACHE = [f"cache{number}" for number in range(8)]


def decoding(batch, past):
    return {"x": normal(batch, 1, 512), **{name: normal(batch, 4, past, 64) + n / 9 for n, name in enumerate(CACHE)}}


ZOO = {
    "resnet18": classifier("resnet18", small=(1, 160, 160)),
    "resnet50": classifier("resnet50"),
    "mobilenet_v2": classifier("mobilenet_v2", small=(1, 128, 128), large=(2, 320, 320)),
    "regnet": classifier("regnet"),
    "convnext": classifier("convnext", large=(2, 256, 256)),
    "efficientnet": classifier("efficientnet"),
    "densenet": vision(layers("dense_network")),
    "vit_small": classifier("vit_small", axes=("batch",)),
    "swin": vision(transformer("swin"), large=(2, 224, 224), axes=("batch",)),
    "segformer": vision(transformer("segformer", head="AutoModelForSemanticSegmentation"), large=(1, 512, 512)),
    "unet": vision(layers("UNet", 2, (3, 32, 64, 128, 256)), (1, 64, 64), (1, 256, 320)),
    "unet3d": vision(
        layers("UNet", 3, (1, 16, 32, 64)), (1, 16, 24, 24), (1, 32, 64, 64), ("batch", None, *"DHW"), channels=1
    ),
    "upscaler": vision(layers("upscaler"), (1, 48, 48), (1, 270, 480)),
    "stylizer": vision(layers("stylizer"), (1, 96, 96), (1, 320, 320)),
    "detr": vision(None, (1, 224, 256), (1, 480, 640))._replace(path=programs.detr_path),
    "yolo": vision(None, (1, 256, 256), (1, 640, 640))._replace(path=programs.yolo_path),
    "minilm": Entry(sentence, (1, 7), (4, 128), path=functools.partial(networks.network_path, "minilm")),
    "bert": text(transformer("bert")),
    "distilbert": text(transformer("distilbert")),
    "gpt2": text(transformer("gpt2", head="AutoModelForCausalLM", n_layer=4, use_cache=False), (1, 3), (1, 400)),
    "t5_encoder": text(transformer("t5", "encoder")),
    "llama": text(
        transformer(
            "llama", hidden_size=576, intermediate_size=1536, num_hidden_layers=4, num_attention_heads=9,
            num_key_value_heads=3, head_dim=64, use_cache=False,
        ),
        large=(1, 1024),
    ),
    "decoding": Entry(
        decoding, (1, 30), (1, 1000), layers("DecodingStep"),
        {"x": ("batch", "length"), **dict.fromkeys(CACHE, ("batch", None, "past"))},
    ),
    "whisper": signal(transformer("whisper", "encoder"), (1,), (2,), ("batch",), lambda n: (n, 80, 3000)),
    "wav2vec2": signal(
        transformer("wav2vec2", num_hidden_layers=3), (1, 8000), (1, 64_000), ("batch", "samples"), lambda *x: x
    ),
    "piper": Entry(speech, (11,), (101,), path=functools.partial(programs.downloaded, *programs.PIPER)),
    "dilated": signal(
        layers("dilated_network"), (1, 800), (1, 32_000), ("batch", None, "samples"), lambda n, t: (n, 1, t)
    ),
    "bilstm": recurrent("LSTM", 128, 256, bidirectional=True),
    "gru": recurrent("GRU", 40, 64),
    "ranker": Entry(lambda n: {"ids": tokens(n, 16)}, (1,), (500,), layers("Ranker"), {"ids": ("batch",)}),
}  # fmt: skip
# The older exporter cannot trace these.
_NEW_EXPORTER = "gpt2", "llama"
# Published files, which are not part of this project.
LOCAL = {
    "yunet_n_dynamic": Entry(lambda *size: {"input": normal(size[0], 3, *size[1:])}, (1, 160, 160), (1, 640, 640)),
    "silero_vad": Entry(voice_activity, (1,), (16,)),
}
for name, entry in LOCAL.items():
    if (file := Path(os.environ.get("TENLOOM_BENCHMARK_MODELS", ""), f"{name}.onnx")).exists():
        ZOO[name] = entry._replace(path=file.absolute)


def module_of(name):
    """Return an entry's PyTorch module, with the same weights each time."""
    import torch

    torch.manual_seed(0)
    return ZOO[name].module().eval()


def path_of(name):
    """Return an entry's file, making it on first use."""
    entry = ZOO[name]
    if entry.path is not None:
        return entry.path()

    def make():
        import torch

        # No size is 1, which tracing might take for a constant.
        examples = {key: torch.from_numpy(x) for key, x in entry.inputs(2, *entry.small[1:]).items()}
        axes = {key: {at: size for at, size in enumerate(sizes) if size} for key, sizes in entry.axes.items()}
        return module_of(name), examples, axes

    return programs.exported(f"zoo_{name}", make, dynamo=name in _NEW_EXPORTER)


if __name__ == "__main__":
    for each in sys.argv[1:] or ZOO:
        print(path_of(each), flush=True)
