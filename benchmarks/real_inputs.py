"""Photos and prose for the pretrained networks, from files that Python and the `networks` extra come with."""

import importlib.util
import pydoc_data.topics
from pathlib import Path

import numpy as np
from networks import PRETRAINED

# No photo or text is in both sets.
_PHOTOS = {
    "samples": ["sklearn/datasets/images/china.jpg", "sklearn/datasets/images/flower.jpg", "skimage/data/rocket.jpg",
                "skimage/data/motorcycle_left.png"],
    "fresh": ["skimage/data/astronaut.png", "skimage/data/coffee.png", "skimage/data/chelsea.png",
              "matplotlib/mpl-data/sample_data/grace_hopper.jpg"],
}  # fmt: skip
_MEAN, _DEVIATION, _SIDE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224


def _installed(path):
    package, _, rest = path.partition("/")
    return Path(importlib.util.find_spec(package).origin).parent / rest


def _crop(path, random):
    from PIL import Image

    photo = Image.open(_installed(path)).convert("RGB")
    side = int(min(photo.size) * random.uniform(0.5, 1))
    left, top = (int(random.integers(size - side + 1)) for size in photo.size)
    pixels = np.array(photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))) / 255
    return {"image": np.ascontiguousarray(((pixels - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None], "float32")}


def _passages(name, which, count, length, random):
    import transformers

    if which == "samples":
        texts = list(pydoc_data.topics.topics.values())
    else:
        texts = [each.read_text() for each in sorted(_installed("sklearn/datasets/descr").glob("*.rst"))]
    words, tokenizer = " ".join(texts).split(), transformers.AutoTokenizer.from_pretrained(PRETRAINED[name])
    words = [each for each in words if any(map(str.isalpha, each))]
    for start in random.permutation(len(words) // length - 1)[:count] * length:
        encoded = tokenizer(" ".join(words[start : start + length]), truncation=True, max_length=length)
        tokens = np.array([encoded["input_ids"]])
        others = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        yield {"input_ids": tokens, **(others if name == "minilm" else {})}


def real_inputs(name, which, count, length=128):
    """Return some inputs of a network, from the set "samples" or the set "fresh"."""
    random = np.random.default_rng(0)
    if name == "microsoft-resnet50":
        return [_crop(_PHOTOS[which][at % len(_PHOTOS[which])], random) for at in range(count)]
    return list(_passages(name, which, count, length, random))
