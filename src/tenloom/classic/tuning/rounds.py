"""Shares a number of trials among tasks in the classic way: each gets one, and then they go in rounds."""

import math
from collections.abc import Callable

from tenloom.search.exploration import Exploration
from tenloom.search.tuner import Tuner, check_positive

# Between two looks at which task has most to gain.
_MOST_A_ROUND = 8


class Rounds(Tuner):
    """The engine's tuner, with limits for each task."""

    def _since_any_gain(self) -> int:
        bests = {each.history.best for each in self.explorations}
        return next((count for count, trial in enumerate(reversed(self.trials)) if trial in bests), len(self.trials))

    def spend(
        self,
        trials: int,
        per_round: int,
        *,
        in_turn: bool = False,
        repeats: bool = False,
        patience: int | None = None,
        task_patience: int | None = None,
        task_trials: int | None = None,
        before: Callable[[int], None] = lambda number: None,
        after: Callable[[int], None] = lambda number: None,
    ) -> None:
        """Search until the trials are spent, or `patience` of them running bring no gain.

        Rounds go to the task with most to gain, unless `in_turn`. `before` and `after` get that task's number.
        With `repeats`, a task whose space is exhausted spends its share on timing its best again.
        """
        check_positive(trials=trials, trials_a_round=per_round, trials_a_task=task_trials)
        check_positive(early_stopping=patience, per_task_early_stopping=task_patience)
        self._last_trial = trials
        size = min(per_round, max(1, trials // len(self.explorations)) if in_turn else _MOST_A_ROUND)

        def allowance(each: Exploration) -> float:
            left = (task_trials or math.inf) - len(each.history.trials), (task_patience or math.inf) - each.since_gain
            return 0 if each.is_exhausted and not repeats else min(left)

        while (left := min(trials - len(self.trials), (patience or math.inf) - self._since_any_gain())) > 0:
            open_ones = [each for each in self.explorations if allowance(each) > 0]
            if not open_ones:
                return
            chosen = min(open_ones, key=lambda each: len(each.history.trials))
            is_first = not chosen.history.trials and len(self.explorations) > 1 and not in_turn
            if not is_first and not in_turn:
                unfinished = [each for each in open_ones if not each.is_exhausted]
                chosen = self._most_promising(unfinished) if unfinished else chosen
            before(number := self.explorations.index(chosen))
            count, done = int(min(1 if is_first else size, left, allowance(chosen))), len(self.trials)
            if not chosen.is_exhausted:
                chosen.advance(count, math.inf, self._report)
            for _ in range(done + count - len(self.trials) if repeats and chosen.is_exhausted else 0):
                chosen.repeat_best(self._report)
            after(number)
