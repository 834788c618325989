"""From a model, in any format, to a compiled one."""

import contextvars
import functools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tenloom import relay
from tenloom.api import model_cache
from tenloom.api.building import best_target, build_graph, targets_of
from tenloom.api.references import Definition
from tenloom.api.variants import Builder, OnDemandModel, Variants
from tenloom.base.context import PassContext
from tenloom.base.errors import ArgumentError, FormatError
from tenloom.base.limits import collection_paused
from tenloom.base.precision import FULL_PRECISION, Precision
from tenloom.budget.samples import Budget
from tenloom.frontend.arguments import by_name
from tenloom.frontend.errors import SpecializationNeeded
from tenloom.frontend.options import ByName, ImportOptions
from tenloom.frontend.sources import ModelSource, is_from_torch, open_source
from tenloom.relay.passes.narrow_weights import DEQUANTIZE
from tenloom.runtime.model import Inputs, Model, checked_threads, load
from tenloom.search.library import Records
from tenloom.target.target import Target

__all__ = ["compile", "load"]


def _checked_state(state: Any) -> dict[str, str]:
    if not isinstance(state, Mapping | None) or not all(
        isinstance(x, str) for pair in (state or {}).items() for x in pair
    ):
        raise ArgumentError.here(f"state is {state!r:.80}", "Give a dict from the names of inputs to those of outputs.")
    return dict(state or {})


def _checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64):
        raise ArgumentError.here(f"seed is {seed!r:.80}", "Give an integer that is not negative and fits 64 bits.")
    return None if seed is None else int(seed)


class _Request:
    """All that `compile` was given but the model. What is compiled later sees the same `with` blocks as that call."""

    def __init__(
        self, target: Target, records: Any, shapes: ByName, values: ByName, state: Any, options: ImportOptions,
        precision: Precision, budget: Budget | None = None, threads: int | None = None,
    ) -> None:  # fmt: skip
        self.precision, self.budget, self.threads = precision, budget, threads
        self._held_out: Inputs | None = None
        self.target, self.records, self.options = target, Records._given_or_entered(records), options
        self.shapes, self.values, self.state = shapes, by_name("values", values), _checked_state(state)
        self._context = contextvars.copy_context()

    def builder(self, source: Callable[[], ModelSource], targets: list[Target] | None = None) -> Builder:
        """Return what builds for some targets. Later builds are never saved, so they need only the one in use."""

        @collection_paused()
        def imported(shapes: ByName, values: ByName, assumes: bool, actual: ByName) -> relay.Function:
            options = self.options._replace(assumptions=assumes and self.options.assumptions, actual_shapes=actual)
            function = source().imported(shapes, {**self.values, **(values or {})}, options)
            function = function if self.precision == FULL_PRECISION else function.with_attr("precision", self.precision)
            return (
                function.with_attr("state", {**function.attrs.get("state", {}), **self.state})
                if self.state
                else function
            )

        def built(function: relay.Function) -> Model:
            target = targets or self.target
            model = self._context.copy().run(collection_paused()(build_graph), function, target, self.records)
            model._module_results = function.attrs.get("module_results")
            return model

        return Builder(imported, built)

    def with_states(self, builder: Builder, model: Model) -> Builder:
        """Return a builder that keeps the shapes which the caller chose for the states."""
        chosen = {spec.name: spec.shape for spec in model.states if spec.name in self.state and self.shapes}
        return builder._replace(imported=lambda shapes, *rest: builder.imported({**chosen, **(shapes or {})}, *rest))

    def first_build(self, builder: Builder, shapes: ByName) -> Model:
        """Return the model's own build. Only that has an error budget: later ones are unverified, and so float32."""
        function = builder.imported(shapes, None, True, None)
        if self.budget is not None:
            from tenloom.budget.choosing import within_budget  # Slow to import, and rarely needed.

            @collection_paused()
            def build(graph: relay.Function, target: Target) -> Model:
                model = build_graph(graph, target, self.records)
                model._threads = self.threads
                return model

            function, self._held_out = within_budget(function, self.budget, self.target, build)
        return builder.built(function)

    def compiled(self, source: ModelSource, targets: list[Target] | None = None) -> Model:
        builder = self.builder(lambda: source, targets)
        try:
            return self.first_build(builder, self.shapes)
        except SpecializationNeeded as needs:
            if self.target.kind.name == "c":  # C that is written out cannot be compiled again for each value.
                raise
            if self.budget is not None:
                raise ArgumentError.here(
                    "max_error= needs a model that has one build for all inputs", str(needs)
                ) from None
            for name in needs.values & self.state.keys():
                raise ArgumentError.here(
                    f"{name!r} cannot be state, since its value must be known to compile", str(needs)
                ) from None
            kept = source.snapshot()
            later = self.builder(lambda: kept)
            return OnDemandModel(later, needs, self.state, self.precision, is_for_gpu=self.target.is_gpu)

    def definition(self, source: Any) -> Definition:
        made = definition_of(source, self.shapes, self.target, self.values, self.records, self.precision)
        return made._replace(held_out=self._held_out)


def _from_module(request: _Request, source: ModelSource, targets: list[Target]) -> Model:
    """Compile a PyTorch module. The cache knows it by its trace, since nothing less tells what its code computes."""
    from tenloom.frontend.pytorch.calling import Caller  # It imports PyTorch.

    export = source.reference.export
    origin, is_plain = export.origin(), not (request.values or request.budget) and request.records is None

    def compiled(targets: list[Target] | None, *, writes_back: bool) -> Model:
        own = source._replace(imported=functools.partial(export.imported, writes_back=writes_back))
        first, later = (request.builder(lambda: origin.reopened(lambda _: own), each) for each in (targets, None))
        choices, key = [request.state, repr(request.options), repr(request.precision), int(writes_back)], None
        if is_plain and len(targets or ()) < 2:
            key = model_cache.key_of_content(export.first.digest, choices, request.target)
        model = model_cache.recalled_or_built(key, lambda: request.first_build(first, None))
        model._module_results = export.first.results
        if origin.relaxes and not request.target.machine.is_plain_c:
            model._variants = Variants(model, request.with_states(later._replace(retraces=True), model))
        return model

    model = compiled(targets, writes_back=False)
    model._caller = Caller(export, functools.partial(compiled, None, writes_back=True), request.values)
    model._definition = request.definition(source.reference)
    return model


def compile(
    model: Any,
    shapes: ByName = None,
    target: Any = None,
    *,
    records: Any = None,
    values: ByName = None,
    example_inputs: Any = None,
    state: Mapping[str, str] | None = None,
    seed: int | None = None,
    assumptions: bool = True,
    threads: int | None = None,
    precision: str | None = None,
    weights: str | None = None,
    max_error: float | None = None,
    samples: Iterable[Any] | None = None,
) -> Model:
    """Compile a model to native code, and return a `Model`.

    `model` is an ONNX, TFLite or CoreML model, in memory or at a path, a PyTorch module or a relay graph.

    - `shapes` maps an input's name to its shape, or the name of a symbolic dimension to a number. Within a shape, a
      string names a symbolic dimension (a dynamic shape), and None keeps what the model declares.
    - `target` is the machine to compile for, by default this one. With a list of CPUs, the model has a build for each
      and runs the best that the host supports.
    - `records` are tuning records that give kernels their schedules: a path, a list of paths or a `tenloom.Records`.
    - `values` turns inputs into constants.
    - `example_inputs` are the arguments that a PyTorch module is traced with.
    - `state` maps an input to the output that it takes at the next run, as for a KV cache.
    - `seed` makes random operators repeatable.
    - `assumptions=False` makes one build for all the shapes that the model allows, which may be slower. By default, the
      build assumes the usual case, and inputs that break that get another build.
    - `threads` is the most threads of the thread pool that one run uses.
    - `precision` may be "high" or "medium", which allow int16, TF32 or bfloat16 in matmuls, convolutions and attention.
    - `weights` may be "int8" or "int4", which quantize the weights in blocks, or "float32", which widens them.
    - `max_error`, with a list of real inputs as `samples`, gives each layer the fastest of float32, int16 and int8 that
      keeps the outputs within that relative error of float32's. The model's `error_report` lists the choices.
    """
    target = best_target(targets := targets_of(target))
    threads = checked_threads(threads, is_for_cpu=target.kind.name == "llvm")
    options = ImportOptions(not target.machine.is_plain_c, bool(assumptions), _checked_seed(seed))
    budget = Budget.checked(max_error, samples, precision=precision, weights=weights)
    allowed = Precision.checked(precision, weights)
    request = _Request(target, records, shapes, values, state, options, allowed, budget, threads)

    def cache_key() -> str | None:
        is_plain = not request.values and request.records is None and example_inputs is None and len(targets) == 1
        return (
            model_cache.key_of(model, [shapes, request.state, repr(options), repr(request.precision)], target)
            if is_plain and budget is None
            else None
        )

    def opened(given: Any) -> ModelSource:
        return open_source(given, shapes, example_inputs, is_transient=not target.machine.is_plain_c)

    if is_from_torch(model):
        compiled = _from_module(request, opened(model), targets)
        compiled._threads = threads
        return compiled
    key, reference = cache_key(), _kept(model)
    recalled = model_cache.recall(key, reference, lambda: request.compiled(opened(reference))) if key else None
    if recalled is None:
        source = opened(model)
        compiled, reference, origin = request.compiled(source, targets), source.reference, source.origin()
        if origin and origin.files and not origin.is_unchanged():
            raise FormatError.here(f"{model} changed while it was being compiled", "Compile it again.")
        if key and origin and not isinstance(compiled, OnDemandModel):
            model_cache.remember(key, compiled, origin)
    else:
        compiled, origin = recalled
    if origin and origin.relaxes and compiled._variants is None and not target.machine.is_plain_c:
        builder = request.builder(functools.partial(origin.reopened, opened))
        compiled._variants = Variants(compiled, request.with_states(builder, compiled))
    compiled._definition = request.definition(reference)
    compiled._threads = threads
    return compiled


def _kept(source: Any) -> Any:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def definition_of(
    source: Any,
    shapes: ByName = None,
    target: Any = "llvm",
    values: ByName = None,
    records: Any = None,
    precision: Precision = FULL_PRECISION,
) -> Definition:
    """Return what `tenloom.check` needs to know of how a model was compiled. A file is not kept in memory."""
    context = contextvars.copy_context()  # Only one thread at a time can be inside it, so each use takes a copy.

    def compiled(part: Any, **options: Any) -> Model:
        importing: dict[str, Any] = {} if isinstance(part, relay.Expr) else {"shapes": shapes, "values": values}
        return compile(part, **importing, **options)

    def compile_part(part: Any) -> Model:
        options = {"target": target, "records": records, "precision": precision.level, "weights": precision.weights}
        return context.copy().run(compiled, part, **options)

    def in_float32(part: Any, weights: str | None) -> Model:
        own = PassContext.current()
        with PassContext(own.opt_level, [*own.required_pass, DEQUANTIZE], own.disabled_pass, config=own.config):
            return compiled(part, target="llvm", weights=weights)

    return Definition(
        _kept(source), shapes, values or {}, compile_part, lambda *args: context.copy().run(in_float32, *args)
    )
