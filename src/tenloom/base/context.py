"""Options that apply to everything compiled inside a `with` block."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from tenloom.base.errors import TenloomError

_COMPILER_OPTIONS: dict[str, Any] = {
    "relay.FuseOps.max_depth": 256,
    "te.keep_schedule_record": False,
    "tir.LoopPartition": {"partition_const_loop": False},
    "tir.UnrollLoop": {"auto_max_depth": -1, "auto_max_extent": 0, "auto_max_step": 0, "explicit_unroll": False},
    "tir.add_lower_pass": (),
    "tir.disable_storage_rewrite": False,
    "tir.disable_vectorize": False,
    "tir.usmp.algorithm": "",
    "tir.usmp.enable": True,
}
_options = dict(_COMPILER_OPTIONS)

# Each is given a context's options, and returns those that are left after it has dealt with any of its own.
OPTION_FILTERS: list[Callable[[Mapping[str, Any]], Mapping[str, Any]]] = []

_entered: ContextVar[tuple["PassContext", ...]] = ContextVar("pass_contexts", default=())


def register_option(name: str, default: Any) -> None:
    """Let contexts hold an option that a package above the compiler reads. Tuning's workers are not given it."""
    _options[name] = default


def _check_type(name: str, given: Any, default: Any) -> None:
    if isinstance(default, dict):
        if not isinstance(given, Mapping):
            raise TenloomError.here(f"{name} is {given!r}", f"Give a dict of: {', '.join(default)}.")
        _check_options(given, default, name)
    elif isinstance(default, int) and not hasattr(given, "__index__"):
        raise TenloomError.here(f"{name} is {given!r}", f"Give a value such as {default!r}.")


def _check_options(given: Mapping[str, Any], defaults: Mapping[str, Any], owner: str) -> None:
    for key, value in given.items():
        if key not in defaults:
            closest = difflib.get_close_matches(str(key), defaults, n=3) or list(defaults)
            raise TenloomError.here(f"unknown {owner} option {key!r}", f"Try: {', '.join(closest)}.")
        _check_type(key, value, defaults[key])


def _pass_names(role: str, given: Iterable[str] | None) -> list[str]:
    if isinstance(given, str):
        raise TenloomError.here(f"{role} is {given!r}", f"Give a list of names, as in [{given!r}].")
    return list(given or ())


class PassContext:
    """Selects which optional passes run, and configures them.

    A pass runs if it is in `required_pass`, or if its level is at most `opt_level` and it is not in
    `disabled_pass`. Each of `instruments` may define `enter_pass_ctx()`, `exit_pass_ctx()`,
    `should_run(module, info)`, `run_before_pass(module, info)` and `run_after_pass(module, info)`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        _check_type("opt_level", opt_level, 0)
        self.opt_level = opt_level
        self.required_pass = _pass_names("required_pass", required_pass)
        self.disabled_pass = _pass_names("disabled_pass", disabled_pass)
        self.instruments = list(instruments or ())
        if not isinstance(config, Mapping | None):
            raise TenloomError.here(f"config is {config!r}", "Give a dict of options.")
        self.config = dict(config or {})
        own: Mapping[str, Any] = self.config
        for leftover in OPTION_FILTERS:
            own = leftover(own)
        _check_options(own, _options, "PassContext")

    @staticmethod
    def current() -> "PassContext":
        """Return the innermost entered context, or the defaults."""
        entered = _entered.get()
        return entered[-1] if entered else PassContext()

    def _option(self, key: str) -> Any:
        default = _options[key]
        return {**default, **self.config.get(key, {})} if isinstance(default, dict) else self.config.get(key, default)

    def _for_workers(self) -> dict[str, Any]:
        """Return the arguments of a context that compiles alike in another process."""
        config = {key: value for key, value in self.config.items() if key in _COMPILER_OPTIONS}
        return {name: getattr(self, name) for name in ("opt_level", "required_pass", "disabled_pass")} | {
            "config": config
        }

    def _enables(self, name: str, level: int) -> bool:
        if name in self.required_pass:
            return True
        return level <= self.opt_level and name not in self.disabled_pass

    def _notify(self, event: str, *args: Any) -> list[Any]:
        return [getattr(each, event)(*args) for each in self.instruments if hasattr(each, event)]

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        """Replace the instruments of a context that has been entered."""
        self._notify("exit_pass_ctx")
        self.instruments = list(instruments or ())
        self._notify("enter_pass_ctx")

    @staticmethod
    def list_configs() -> dict[str, Any]:
        """Return each option with its default."""
        return dict(_options)

    def __enter__(self) -> "PassContext":
        self._notify("enter_pass_ctx")
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])
        self._notify("exit_pass_ctx")

    def __repr__(self) -> str:
        return f"PassContext({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
