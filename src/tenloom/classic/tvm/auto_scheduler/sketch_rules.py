"""A program's own sketch rules. The states that they make are measured beside the automatic rules' schedules."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.classic.tuning.logs import refuse, require_among
from tenloom.classic.tvm.auto_scheduler.loop_state import State
from tenloom.search.automatic import AutomaticSpace
from tenloom.te import Schedule

# The choice of which state to take, counted from 1. With 0 the automatic rules apply.
OFFERED = "sketch"


class PreloadCustomSketchRule:
    """Two functions of (policy, state, stage's number): whether the rule applies, and [state, next stage] pairs."""

    PASS, APPLY, APPLY_AND_SKIP_REST = range(3)

    def __init__(
        self,
        meet_condition_func: Callable[..., int],
        apply_func: Callable[..., Any],
        rule_name: str = "CustomSketchRule",
    ) -> None:
        self.meet_condition_func, self.apply_func, self.rule_name = meet_condition_func, apply_func, rule_name


def _derived(policy: Any, rules: Sequence[PreloadCustomSketchRule], state: State, stage: int) -> Iterator[State]:
    if stage < 0:
        yield state
        return
    for rule in rules:
        verdict = rule.meet_condition_func(policy, state.copy(), stage)
        require_among(f"the condition of {rule.rule_name}", verdict, range(3))
        for made, following in rule.apply_func(policy, state.copy(), stage) if verdict != rule.PASS else ():
            if following >= stage and made == state:
                raise refuse(f"{rule.rule_name} changes nothing, and does not go on to an earlier stage")
            yield from _derived(policy, rules, made, following)
        if verdict == rule.APPLY_AND_SKIP_REST:
            return
    yield from _derived(policy, rules, state, stage - 1)


def offered_states(policy: Any, rules: Sequence[PreloadCustomSketchRule]) -> list[State]:
    """Return the states that some rules make, going from the last stage to the first."""
    if not rules:
        return []
    start = policy.search_task.compute_dag.get_init_state()
    return [state for state in _derived(policy, rules, start, len(start.stages) - 1) if state.transform_steps]


class SpaceWithStates(AutomaticSpace):
    """The automatic rules' schedules, and some others."""

    def __init__(self, space: AutomaticSpace, states: Sequence[State]) -> None:
        super().__init__(space.args, space.machine, space.model, space.constants)
        self._states = states

    def by_rules(self, choices: Choices) -> Schedule:
        number = choices.pick(OFFERED, 0, range(len(self._states) + 1))
        return self._states[number - 1]._replay.finished() if number else super().by_rules(choices)
