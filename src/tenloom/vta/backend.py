"""All that the rest of Tenloom knows of VTA: a kind of target, a device, two pragmas and a back end."""

from collections.abc import Mapping
from dataclasses import replace

from tenloom.base.errors import ArgumentError, TargetError
from tenloom.driver.backends import Accelerator, Backend, Lowered, Timeline, register_backend
from tenloom.driver.cpu import native_code
from tenloom.ir.stmt import register_pragma
from tenloom.passes.pipeline import PASSES, Pass
from tenloom.runtime import Module
from tenloom.runtime.artifact import Artifact
from tenloom.runtime.device import register_driver
from tenloom.runtime.registry import register_func
from tenloom.target.target import Target, register_kind
from tenloom.vta import simulator
from tenloom.vta.environment import Environment, get_env
from tenloom.vta.nests import PRAGMAS
from tenloom.vta.offload import OFFLOAD, RUN, listings_in
from tenloom.vta.program import Program, programs_in
from tenloom.vta.rule import schedule_layers

KIND, LISTING = "ext_dev", "vta"


def _passes() -> list[Pass]:
    """The CPU's passes, with `offload` once indices are flat. Sums stay in the accumulator buffer, not in registers."""
    kept = [step for step in PASSES if not step.for_threads and step.name != "promote_accumulators"]
    position = [step.name for step in kept].index("flatten_buffers") + 1
    return [*kept[:position], OFFLOAD, *kept[position:]]


def _environment(target: Target) -> Environment:
    env = get_env()
    if target.model.startswith("vta_") and target.model != env.MODEL:
        what = f"the target is the design {target.model}, but the current environment is {env.MODEL}"
        raise TargetError.here(what, "Build inside `with env:`.")
    return env


def _generate(functions: Mapping[str, Lowered], target: Target) -> Artifact:
    _environment(target)
    listings = [listing for function, _ in functions.values() for listing in listings_in(function)]
    # A store may overtake a load of the same memory under another name, so nothing may work in place.
    apart = {name: Lowered(function, ()) for name, (function, _) in functions.items()}
    return replace(native_code(apart, target.host_machine), listings=((LISTING, "\n".join(listings)),))


def _timeline(artifact: Artifact) -> Timeline:
    """Put a call's programs one after another. The CPU's work between them takes no cycles of the accelerator."""
    whole = Timeline(0, get_env().CLOCK_MHZ * 1e6, {})
    for part in map(simulator.timeline, programs_in(dict(artifact.listings)[LISTING])):
        units = {name: list(whole.units.get(name, ())) for name in part.units}
        for name, lane in part.units.items():
            units[name] += [
                each._replace(start=each.start + whole.cycles, end=each.end + whole.cycles) for each in lane
            ]
        whole = Timeline(whole.cycles + part.cycles, part.hertz, units)
    return whole


def programs(module: Module) -> list[Program]:
    """Return the instruction streams of a module that was built for VTA, in the order in which it runs them."""
    if not isinstance(module, Module) or not any(LISTING in dict(each.listings) for each in module._artifacts):
        raise ArgumentError.here(f"{module!r:.80} was not built for VTA", "Build with target=vta.get_env().target.")
    return programs_in(module.get_source(LISTING))


def register() -> None:
    """Plug the accelerator in."""
    register_kind(KIND, ["vta", "cpu"], {})
    register_driver(KIND, None)
    for pragma in PRAGMAS:
        register_pragma(pragma)
    register_func(RUN, simulator.run)
    accelerator = Accelerator(
        name=lambda target: _environment(target).MODEL,
        schedule=lambda outputs, target, choices: schedule_layers(outputs, _environment(target), choices),
        timeline=_timeline,
    )
    register_backend(KIND, Backend(_passes(), _generate, accelerator))
