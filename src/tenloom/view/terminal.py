"""A page's content for a terminal: each step as a coloured diff."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from tenloom.base.text import counted, duration_text, printable
from tenloom.view.content import Content, History, Line, Search, Snapshot, Units, Usage

_CONTEXT_LINES = 2
_STYLES = {"+": "green", "-": "red", " ": "dim"}


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _diff(lines: Sequence[Line]) -> Iterator[Text]:
    changed = [at for at, line in enumerate(lines) if line.mark != " "]
    near = {at + offset for at in changed for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    for at, line in enumerate(lines):
        if at in near:
            yield _text(f"{line.mark} {line.text}", _STYLES[line.mark])
        elif at - 1 in near or (at == 0 and near):
            yield _text("  ...", "dim")


def _step(number: int, step: Snapshot) -> Iterator[Text]:
    facts = [source.place for source in step.sources]
    if step.time is not None:
        facts.append("not timed" if step.time.seconds is None else duration_text(step.time.seconds))
    if all(line.mark == " " for line in step.loops) and number:
        facts.append("same loops")
    call = " ".join(step.call.split())
    yield Text.assemble(_text(f"{number}. {call}", "bold"), _text(f"  # {', '.join(facts)}" * bool(facts), "cyan"))
    for line in step.problem.splitlines():
        yield _text(f"! {line}", "yellow")
    yield from _diff(step.loops) if number else (_text(f"  {line.text}") for line in step.loops)


def _units(units: Units | None) -> Iterator[Text]:
    if units is None:
        return
    for lane in units.lanes:
        shares = ", ".join(f"{kind} {cycles / units.cycles:.0%}" for kind, cycles in lane.totals)
        yield _text(f"{lane.name} unit, of {counted(units.cycles, 'cycle')}: {shares or 'idle'}")


def _history(history: History) -> Iterator[Text]:
    for number, step in enumerate(history.steps):
        yield from _step(number, step)
        yield Text()
    for code in history.code:
        yield from _units(code.units)


def _usage(usage: Usage) -> Text:
    facts = [usage.result, counted(len(usage.layers), "call")]
    facts += [duration_text(usage.seconds) if usage.seconds else "not run"] if usage.seconds is not None else []
    facts += [f"{usage.arithmetic} arithmetic"] if usage.arithmetic else []
    facts += [f"{usage.weights} weights"] if usage.weights else []
    facts += [f"{usage.gflops:.1f} GFLOP/s"] if usage.gflops is not None else []
    facts += [f"{usage.of_roofline:.0%} of its {usage.bound} roof"] if usage.of_roofline is not None else []
    return _text(f"{usage.name}: {', '.join(facts)}", "bold magenta")


def _search(search: Search) -> Iterator[Text]:
    yield _text(f"{search.name}: {search.verdict}", "bold")
    for name, value in search.facts:
        yield _text(f"  {name}: {value}")


def lines_of(content: Content) -> Iterator[Text]:
    """Yield the lines to print."""
    yield _text(", ".join(filter(None, [content.title, content.build, *content.facts])), "bold underline")
    for note in content.notes:
        yield _text(note, "yellow")
    for statement in content.overview.program if content.overview else ():
        yield _text(statement.text)
    for at, usage in enumerate(content.overview.usages if content.overview else ()):
        yield _usage(usage)
        for history in content.histories[at : at + 1]:
            yield from _history(history)
    for history in content.histories if content.overview is None else ():
        yield from _history(history)
    yield from _units(content.units)
    for search in content.searches:
        yield from _search(search)
    for variant in content.variants:
        yield from lines_of(variant)
