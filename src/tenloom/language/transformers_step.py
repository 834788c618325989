"""Traces one step of any decoder of `transformers` from its own code, with its KV cache in shared pools.

Each row of a batch has its own position, and no left padding, so no result depends on the other rows.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from transformers import cache_utils, masking_utils

from tenloom import relay, te
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.options import ImportOptions
from tenloom.frontend.pytorch.aten.node import Node, converter
from tenloom.frontend.pytorch.eager import evaluating
from tenloom.frontend.pytorch.examples import Example
from tenloom.frontend.pytorch.tracing import Trace
from tenloom.ir import ops

_KNOWN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer", "LinearAttentionLayer",
                 "LinearAttentionAndFullAttentionLayer", "LinearAttentionAndSlidingWindowAttentionLayer")  # fmt: skip
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_RECURRENT = ("conv_states", "recurrent_states")
# Different, so that the tracer takes no two of them for one.
_EXAMPLE_SIZES = {"batch": 2, "count": 5, "kept": 3, "end": 11, "slots": 7, "room": 13}


def _fake_cached(pool: Any, place: int, slots: Any, starts: Any, rows: Any, positions: Any) -> Any:
    return rows.new_empty((*rows.shape[:2], positions.shape[0], rows.shape[3]), dtype=torch.float32)


_library = torch.library.Library("tenloom", "FRAGMENT")
_library.define("cached(Tensor pool, int place, Tensor slots, Tensor starts, Tensor rows, Tensor positions) -> Tensor")
torch.library.register_fake("tenloom::cached", _fake_cached, lib=_library)


@relay.operator("cached")
def _cached(pool: te.Tensor, place: te.Tensor, slots: te.Tensor, starts: te.Tensor, rows: te.Tensor, end: Any) -> Any:
    """Return each sequence's past and then its new rows. The last is repeated up to the longest sequence's end."""

    def element(b: Any, head: Any, key: Any, channel: Any) -> Any:
        start, slot, tensor = map(ops.as_index, (starts[b], slots[b], place[0]))
        inside = [(at >= 0) & (at < size) for at, size in zip((slot, tensor, head, key), pool.shape, strict=False)]
        new = rows[b, head, te.max(te.min(key - start, rows.shape[2] - 1), 0), channel]
        return te.if_then_else(te.all(key < start, *inside), pool[slot, tensor, head, key, channel], new).astype(
            "float32"
        )

    return te.compute((*rows.shape[:2], end, rows.shape[3]), element, "cached")


@converter("tenloom::cached")
def _convert(node: Node, pool: Any, place: int, slots: Any, starts: Any, rows: Any, positions: Any) -> Any:
    # As an operand, and not an attribute, the place lets all layers share one kernel.
    number = relay.const([place, place], "int32")
    return _cached(pool, number, slots, starts, rows, positions.checked_type.shape[0])


@contextlib.contextmanager
def _masks_from(starts: torch.Tensor) -> Iterator[None]:
    """Let the model's own rule for masks see each row's queries at their positions."""
    table = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    usual = table["eager"]

    def mask(*args: Any, mask_function: Any = masking_utils.causal_mask_function, **options: Any) -> Any:
        def shifted(b: Any, head: Any, query: Any, key: Any) -> Any:
            return mask_function(b, head, query + starts.long()[b], key)

        return usual(*args, mask_function=shifted, **{**options, "q_offset": 0})

    table["eager"] = mask
    try:
        yield
    finally:
        del table["eager"]


class _Step(torch.nn.Module):  # type: ignore[misc]
    """`example` is the model's cache after one token, which shows what it keeps."""

    def __init__(self, model: Any, cache_name: str, example: Any, dtype: str) -> None:
        super().__init__()
        self.model, self._cache_name, self._dtype = model, cache_name, dtype
        self._example: Callable[[], Any] = lambda: example  # The exporter would copy a plain attribute.
        self.places: dict[tuple[int, int], list[tuple[int, str]]] = {}  # The tensors of each pool, by its shape.
        self.recurrent: dict[tuple[int, str, int], Sequence[int]] = {}
        for at, layer in enumerate(example.layers):
            if type(layer).__name__ not in _KNOWN_LAYERS:
                raise UnsupportedError.here(f"the model's cache has a {type(layer).__name__}, which is not supported")
            for name in ("keys", "values"):
                if (tensor := getattr(layer, name, None)) is not None and tensor.ndim == 4:
                    self.places.setdefault((tensor.shape[1], tensor.shape[3]), []).append((at, name))
            for name in _RECURRENT:
                states = getattr(layer, name, {}).items()
                self.recurrent |= {(at, name, n): x.shape[1:] for n, x in states if x is not None}

    def shapes(self) -> dict[str, tuple[Any, ...]]:
        """Return those of the inputs. A recurrence takes one token at a time, as its bits would differ otherwise."""
        count, kept = (1, 1) if self.recurrent else ("count", "kept")
        shapes: dict[str, tuple[Any, ...]] = {"tokens": ("batch", count), "starts": ("batch",), "slots": ("batch",)}
        shapes |= {"kept": (kept,), "positions": ("end",)}
        for at, ((heads, channels), members) in enumerate(self.places.items()):
            shapes[f"pool{at}"] = "slots", len(members), heads, "room", channels
        return shapes | {f"recurrent{at}": ("batch", *shape) for at, shape in enumerate(self.recurrent.values())}

    def example_inputs(self) -> dict[str, torch.Tensor]:
        """Return a tensor for each input."""
        kinds = {"pool": getattr(torch, self._dtype), "recurrent": torch.float32, "positions": torch.bool}
        kinds |= {"starts": torch.int32, "slots": torch.int32}
        return {
            name: torch.zeros(
                [_EXAMPLE_SIZES.get(x, x) for x in shape], dtype=kinds.get(name.rstrip("0123456789"), int)
            )
            for name, shape in self.shapes().items()
        }

    def _cache(self, inputs: dict[str, Any], rows: dict[tuple[int, str], Any]) -> Any:
        """Return a cache that reads the pools, and notes the new `rows`."""
        cache, end, count = copy.copy(self._example()), inputs["positions"].shape[0], inputs["tokens"].shape[1]
        pools = {x: (inputs[f"pool{n}"], at) for n, own in enumerate(self.places.values()) for at, x in enumerate(own)}

        def joined(place: tuple[int, str], new: Any) -> Any:
            rows[place] = new.to(getattr(torch, self._dtype))
            given = inputs["slots"], inputs["starts"], rows[place], inputs["positions"]
            return torch.ops.tenloom.cached(*pools[place], *given)

        def pooled(at: int, old: Any) -> Any:
            layer = copy.copy(old)
            vars(layer).update({name: copy.copy(x) for name, x in vars(old).items() if isinstance(x, dict)})
            if isinstance(layer, cache_utils.CacheLayerMixin):
                layer.update = lambda k, v, *_, **__: (joined((at, "keys"), k), joined((at, "values"), v))
                layer.get_mask_sizes, layer.get_seq_length = lambda *_: (end, 0), lambda: end - count
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear = inputs["starts"][0].long()
            return layer

        cache.layers = [pooled(*each) for each in enumerate(cache.layers)]
        for number, (at, name, n) in enumerate(self.recurrent):
            getattr(cache.layers[at], name)[n] = inputs[f"recurrent{number}"].clone()
        return cache

    def forward(self, **inputs: Any) -> Any:
        tokens, starts, rows = inputs["tokens"], inputs["starts"], dict[tuple[int, str], Any]()
        cache, taken = self._cache(inputs, rows), inspect.signature(self.model.forward).parameters
        optional = {
            "position_ids": starts[:, None].long() + torch.arange(tokens.shape[1]),
            "logits_to_keep": inputs["kept"],
        }
        given = {"input_ids": tokens, self._cache_name: cache, "use_cache": True, "return_dict": True}
        given |= {name: value for name, value in optional.items() if name in taken}
        stored = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        widened = {name: x.float() for name, x in stored.items() if x.dtype in (torch.float16, torch.bfloat16)}
        with _masks_from(starts):
            logits = torch.func.functional_call(self.model, widened, (), given).logits
        added = [torch.stack([rows[place] for place in members], 1) for members in self.places.values()]
        states = [getattr(cache.layers[at], name)[n] for at, name, n in self.recurrent]
        return (logits if "logits_to_keep" in taken else logits[:, inputs["kept"]]).float(), *added, *states


@contextlib.contextmanager
def _eager_attention(model: Any) -> Iterator[None]:
    """Its code has no branch on the number of queries, and the compiler fuses it as it does any other spelling."""
    usual = model.config._attn_implementation
    model.config._attn_implementation = "eager"
    try:
        yield
    finally:
        model.config._attn_implementation = usual


def traced_step(model: Any, cache_dtype: str) -> relay.Function:
    """Return the graph that `PooledDecoder` runs. Its arithmetic is float32, and its weights are as stored."""
    taken = inspect.signature(model.forward).parameters
    name = next((each for each in _CACHE_NAMES if each in taken), None)
    if name is None or model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        remedy = "Give a model such as AutoModelForCausalLM makes."
        raise UnsupportedError.here(f"{type(model).__name__} is not a decoder with a cache and logits", remedy)
    with _eager_attention(model):
        with evaluating(model), torch.no_grad():
            result = model(
                input_ids=torch.zeros(1, 1, dtype=int, device=model.device), use_cache=True, return_dict=True
            )
        caches = [each for each in result.values() if isinstance(each, cache_utils.Cache) and hasattr(each, "layers")]
        if not caches:
            raise UnsupportedError.here(f"{type(model).__name__} keeps a cache of its own kind, which is not supported")
        step = _Step(model, name, caches[0], cache_dtype)
        example = Example.of(step, step.example_inputs(), step.shapes(), ())
        return Trace(step, example, example.tensors, step.shapes()).imported({}, ImportOptions(assumptions=True))
