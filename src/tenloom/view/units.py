"""An accelerator's timeline, cut down to what a page can draw."""

import collections
from collections.abc import Sequence

from tenloom.base.text import counted, printable
from tenloom.driver.backends import Activity, Timeline
from tenloom.view.content import Bar, Lane, Units

MOST_BARS = 4000  # In a lane.


def _totals(activities: Sequence[Activity]) -> list[tuple[str, int]]:
    cycles = collections.Counter[str]()
    for each in activities:
        cycles[each.kind] += each.end - each.start
    return cycles.most_common()


def _bars(activities: Sequence[Activity], cycles: int) -> list[Bar]:
    """Keep every activity or, if there are too many, join those that start together under their commonest kind."""
    if len(activities) <= MOST_BARS:
        return [Bar(start, end, kind, printable(text)) for start, end, kind, text in activities]
    groups: dict[int, list[Activity]] = {}
    for each in activities:
        groups.setdefault(each.start * MOST_BARS // cycles, []).append(each)
    bars = []
    for group in groups.values():
        more = f", and {counted(len(group) - 1, 'other')}" * (len(group) > 1)
        bars.append(Bar(group[0].start, group[-1].end, _totals(group)[0][0], printable(group[0].text) + more))
    return bars


def units_of(timeline: Timeline) -> Units:
    """Describe a timeline."""
    lanes = [
        Lane(name, tuple(_totals(activities)), tuple(_bars(activities, timeline.cycles)))
        for name, activities in timeline.units.items()
    ]
    return Units(timeline.cycles, timeline.cycles / timeline.hertz, tuple(lanes))
