"""`language_model`: from a hub name, a folder, a module, an ONNX decoder or a saved file."""

from __future__ import annotations

import contextlib
import json
import numbers
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.base.errors import ArgumentError, FormatError, TargetError, TenloomError
from tenloom.base.extras import imported
from tenloom.base.files import extension
from tenloom.language.model import NOTE, Description, LanguageModel
from tenloom.runtime import model as models
from tenloom.runtime.model import Model

_CACHES = ("float32", "float16")
_ONNX_INPUTS = ("input_ids", "attention_mask", "position_ids")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
_CONTEXTS = ("max_position_embeddings", "n_positions", "max_seq_len")


def load(path: str | os.PathLike[str], *, mmap: bool = False, threads: int | None = None) -> Any:
    """Load a saved `Model` or `LanguageModel`, without compiling. The file holds native code, so it must be trusted.

    If it has builds for several CPUs, the best one that runs here is used. With `mmap`, the weights are memory-mapped,
    so processes share them, and the file must not be changed in place. One run uses at most `threads` of the thread
    pool.
    """
    model = models.load(path, mmap=mmap, threads=threads)
    return LanguageModel._of_saved(model, path) if NOTE in model._notes else model


def _pretrained(kind: str, name: Any, **options: Any) -> Any:
    try:
        return getattr(imported("transformers", "language-import"), kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise FormatError(f"{name} cannot be opened as a language model: {error}") from error


def _stored_tokenizer(tokenizer: Any, place: Any, trusts: bool) -> dict[str, Any] | None:
    """Return what a saved model keeps of a tokenizer, or of the one beside the model if there is any."""
    for name in _TOKENIZER_FILES if place else ():
        with contextlib.suppress(OSError, ValueError):
            if tokenizer is None and imported("transformers.utils", "language-import").cached_file(place, name):
                tokenizer = place
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = _pretrained("AutoTokenizer", tokenizer, trust_remote_code=trusts)
    if tokenizer is None:
        return None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ArgumentError.here(f"the tokenizer is a {type(tokenizer).__name__}", "Give a fast one of transformers.")
    template = tokenizer.chat_template
    template = template.get("default") if isinstance(template, dict) else template
    definition = tokenizer.backend_tokenizer.to_str()
    return {"definition": definition, "template": template, "special": tokenizer.special_tokens_map}


def _integers(settings: dict[str, Any], name: str) -> list[int]:
    """Return a setting that is absent, an integer or a list of them."""
    given = settings.get(name)
    values = [] if given is None else given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, numbers.Real) and float(each).is_integer() for each in values):
        raise FormatError(f"the model's configuration has {given!r:.80} as {name}, which must be an integer")
    return list(map(int, values))


def _described(settings: dict[str, Any], context: int | None) -> dict[str, Any]:
    lengths = [_integers(settings, name)[0] for name in _CONTEXTS if settings.get(name)]
    if lengths and context is not None and context > lengths[0]:
        raise ArgumentError.here(f"context is {context}, but the model's is {lengths[0]}")
    chosen = next(iter(lengths), None) if context is None else int(context)
    return {"context": chosen, "ends": _integers(settings, "eos_token_id")}


def _steps_as_a_batch(lm: LanguageModel) -> bool:
    """Tell whether sessions of different lengths get their own results. A model may count positions its own way."""
    tokens = np.random.default_rng(0).integers(lm.vocabulary, size=min(6, lm.context or 6)).tolist()
    short, long = sessions = lm.session(), lm.session()
    try:
        short.feed(tokens[:1])
        long.feed(tokens[:-1])
        alone = [each.fork().feed(tokens[-1:]) for each in sessions]
        return np.array_equal(alone, lm.feed(sessions, [tokens[-1:]] * 2))
    except TenloomError:
        return False


def _from_module(
    module: Any, options: dict[str, Any], cache: str | None, context: int | None, text: Any
) -> LanguageModel:
    from tenloom.api.models import compile
    from tenloom.language.transformers_step import traced_step

    is_reduced = options["precision"] not in (None, "highest") or options["weights"] in ("int8", "int4")
    model = compile(traced_step(module, cache or _CACHES[is_reduced]), **options)
    model._definition = None  # It would keep the module's weights.
    settings = module.config.get_text_config(decoder=True).to_dict()
    if (ends := getattr(getattr(module, "generation_config", None), "eos_token_id", None)) is not None:
        settings["eos_token_id"] = ends
    vocabulary = int(model.outputs[0].shape[-1])
    description = Description(True, vocabulary, tokenizer=text, batches=True, **_described(settings, context))
    return LanguageModel(model, description._replace(batches=_steps_as_a_batch(LanguageModel(model, description))))


def _compiled_onnx(source: Any, options: dict[str, Any]) -> Model:
    from tenloom.api.models import compile
    from tenloom.frontend.onnx.files import read

    graph = read(source, mapped=True).proto.graph
    constants, outputs = {each.name for each in graph.initializer}, {each.name for each in graph.output}
    inputs = {each.name: each.type.tensor_type.shape.dim for each in graph.input if each.name not in constants}
    named = {name: {re.sub(old, "present", name) for old in ("past_key_values", "past")} & outputs for name in inputs}
    state = {name: min(found) for name, found in named.items() if found - {name}}
    values = {"use_cache_branch": np.array([True])} if "use_cache_branch" in inputs else {}
    if not state or "input_ids" not in inputs or inputs.keys() - {*state, *values, *_ONNX_INPUTS}:
        takes = f"It may take {', '.join(_ONNX_INPUTS)}, and inputs named past that have outputs named present."
        raise ArgumentError.here(
            f"a model with the inputs {', '.join(inputs):.300} is not a decoder with a cache", takes
        )
    shapes = {name: [1, *[None] * (len(sizes) - 1)] for name, sizes in inputs.items() if name not in values}
    shapes = {name: shape for name, shape in shapes.items() if not inputs[name][0].dim_value}
    return compile(source, shapes, state=state, values=values, **options)


def _folder_of(path: Path) -> Path | None:
    """Return where the configuration lies: beside an ONNX file, or above its folder."""
    return next((each for each in list(path.absolute().parents)[:2] if (each / "config.json").is_file()), None)


def _settings_in(file: Path) -> dict[str, Any]:
    """Return what a configuration file sets. A null sets nothing, so it hides no other file's value."""
    try:
        settings = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise FormatError(f"{file} does not hold a JSON object")
    return {name: value for name, value in settings.items() if value is not None}


def _from_onnx(
    source: Any, folder: Path | None, options: dict[str, Any], context: int | None, text: Any
) -> LanguageModel:
    settings = dict[str, Any]()
    for file in (folder / name for name in ("config.json", "generation_config.json")) if folder else ():
        settings |= _settings_in(file) if file.is_file() else {}
    described, model = _described(settings, context), _compiled_onnx(source, options)
    logits = next((spec for spec in model.outputs if spec.name == "logits"), model.outputs[0])
    if len(logits.shape) != 3 or not isinstance(logits.shape[2], int):
        raise ArgumentError.here(f"the output {logits} is not the logits of each token")
    return LanguageModel(model, Description(False, logits.shape[2], tokenizer=text, **described))


def language_model(
    source: Any,
    *,
    precision: str | None = None,
    weights: str | None = None,
    cache: str | None = None,
    context: int | None = None,
    tokenizer: Any = None,
    target: Any = None,
    threads: int | None = None,
    trust_remote_code: bool = False,
) -> LanguageModel:
    """Compile a causal language model (a decoder), or load a saved one, and return a `LanguageModel`.

    `source` is a Hugging Face Hub name, a folder, a module of `transformers`, an ONNX decoder or a saved file.

    - `precision`, `weights`, `target` and `threads` are as for `compile`. With int8 or int4 weights, the default
      precision is "high".
    - `cache` is the dtype of the KV cache. The default is float16 with a reduced precision or quantized weights, and
      otherwise float32.
    - `context` is the most tokens in a session, by default the model's own limit.
    - `tokenizer` is a Hub name, a folder or a tokenizer, if the model does not come with one.
    - `trust_remote_code` lets a repository's own Python code run.
    """
    options = {"precision": precision, "weights": weights, "target": target, "threads": threads}
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    is_onnx = extension(path) == ".onnx" if path else type(source).__name__ == "ModelProto"
    if path is not None and not is_onnx and (path.is_file() or extension(path) == ".tlm"):
        given = {**options, "cache": cache, "context": context, "tokenizer": tokenizer, "threads": None}
        for name in (name for name, value in given.items() if value is not None):
            raise ArgumentError.here(f"{name}= does not apply to {source}, which is already compiled")
        return LanguageModel._of_saved(models.load(path, threads=threads), path)
    if precision is None and weights in ("int8", "int4"):
        options["precision"] = "high"  # Its error is a small part of the weights'.
    _check_options(options, cache, context, is_onnx=is_onnx)
    if is_onnx:
        folder = _folder_of(path) if path else None
        return _from_onnx(source, folder, options, context, _stored_tokenizer(tokenizer, folder, trust_remote_code))
    if path is None and not hasattr(source, "config"):
        kinds = "Give a hub name, a folder, a module of transformers, an ONNX model or a saved file."
        raise ArgumentError.here(f"a {type(source).__name__} is not a language model", kinds)
    if path is not None:
        source = _pretrained("AutoModelForCausalLM", source, dtype="auto", trust_remote_code=trust_remote_code)
    text = _stored_tokenizer(tokenizer, source.name_or_path, trust_remote_code)
    return _from_module(source, options, cache, context, text)


def _check_options(options: dict[str, Any], cache: Any, context: Any, *, is_onnx: bool) -> None:
    """Refuse what is wrong before anything is downloaded."""
    from tenloom.api.building import targets_of
    from tenloom.base.precision import Precision

    Precision.checked(options["precision"], options["weights"])
    if any(each.kind.name != "llvm" and not each.is_gpu for each in targets_of(options["target"])):
        raise TargetError.here("a language model runs only on CPUs and GPUs")
    if cache not in (None, *_CACHES):
        raise ArgumentError.here(f"cache is {cache!r:.80}", f"Give one of: {', '.join(map(repr, _CACHES))}.")
    if cache is not None and is_onnx:
        raise ArgumentError.here("cache= does not apply to an ONNX model, whose inputs have their own dtypes")
    if context is not None and not (isinstance(context, numbers.Integral) and int(context) >= 2):
        raise ArgumentError.here(f"context is {context!r:.80}", "Give a whole number of at least 2.")
