"""Everything that a page or a terminal shows. All of it is immutable, so equal parts are stored once."""

from typing import NamedTuple


class Line(NamedTuple):
    """A line of a listing. Its mark is `+` or `-` if the step added or removed it, and else a space."""

    mark: str
    text: str


class SourceLine(NamedTuple):
    """A line of Python that led to a step."""

    place: str
    text: str


class Memory(NamedTuple):
    """A buffer, at the size that is allocated."""

    name: str
    role: str  # "input", "output", "constant" or "temporary".
    scope: str
    type: str
    size: str
    inside: str  # The loop that holds its allocation, if any does.


class Row(NamedTuple):
    """A line in a node of a graph. `kind` chooses its colour."""

    text: str
    note: str = ""
    kind: str = ""


class Node(NamedTuple):
    """A box in a graph. `hint` is shown on hovering, and `kernel` is where a click leads."""

    rows: tuple[Row, ...]
    kind: str = ""
    hint: str = ""
    kernel: int | None = None


class Edge(NamedTuple):
    """An arrow between nodes, which may leave from one row of its source."""

    source: int
    target: int
    row: int | None = None
    kind: str = ""  # "control" leads into a branch or a loop, and "back" to a loop's next iteration.


class Graph(NamedTuple):
    """A graph that is laid out downwards, or else `across`."""

    title: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    across: bool = False


class Graphs(NamedTuple):
    """The three views of a schedule."""

    tree: tuple[Graph, ...]
    axes: tuple[Graph, ...]
    dataflow: tuple[Graph, ...]


class Time(NamedTuple):
    """How long one run takes, or why that is not known."""

    seconds: float | None
    obstacle: str = ""


class Snapshot(NamedTuple):
    """A primitive, and the program as it left it."""

    primitive: str
    subject: str
    call: str
    sources: tuple[SourceLine, ...]
    changes: bool
    problem: str  # Why the schedule cannot be lowered at this point.
    loops: tuple[Line, ...]
    script: tuple[Line, ...]
    buffers: tuple[Memory, ...]
    graphs: Graphs
    time: Time | None


class Bar(NamedTuple):
    """What a unit does from one cycle up to another."""

    start: int
    end: int
    kind: str
    hint: str


class Lane(NamedTuple):
    """One unit of an accelerator, with the cycles that it spends on each kind of activity."""

    name: str
    totals: tuple[tuple[str, int], ...]
    bars: tuple[Bar, ...]


class Units(NamedTuple):
    """One call on a simulated accelerator."""

    cycles: int
    seconds: float
    lanes: tuple[Lane, ...]


class Code(NamedTuple):
    """One form of the generated code, how an accelerator's `units` run it, or the reason that there is none."""

    title: str
    language: str
    text: str
    units: Units | None = None


class History(NamedTuple):
    """How one kernel was scheduled, and what came of it."""

    name: str
    about: str
    steps: tuple[Snapshot, ...]
    code: tuple[Code, ...]


class Usage(NamedTuple):
    """A kernel's part in a model. Its time is that of all its calls in one run, and is 0 if the run made none."""

    name: str
    layers: tuple[str, ...]
    result: str
    arithmetic: str
    weights: str  # Their format, if they are stored in fewer bits.
    seconds: float | None = None
    gflops: float | None = None
    intensity: float | None = None  # Operations for each byte of its operands and results.
    of_roofline: float | None = None
    bound: str = ""  # Which roof is the lower at that intensity: "compute" or "memory".


class Roof(NamedTuple):
    """The peak rate of one arithmetic."""

    arithmetic: str
    gflops: float


class Roofline(NamedTuple):
    """The limits of this machine. The bandwidth is in GB/s."""

    bandwidth: float
    roofs: tuple[Roof, ...]


class Statement(NamedTuple):
    """A line of a model's host program. If it calls a kernel, that is where a click leads."""

    text: str
    kernel: int | None = None


class Overview(NamedTuple):
    """A model. `usages` are in the order of the page's histories, if it has any."""

    usages: tuple[Usage, ...]
    roofline: Roofline | None
    graph: Graph | None = None
    program: tuple[Statement, ...] = ()


class Trial(NamedTuple):
    """A candidate that tuning tried. One that failed has no time, and says why."""

    seconds: float | None
    choices: str
    failure: str


class Search(NamedTuple):
    """The tuning of one workload. `default` and `winner` are positions among the trials."""

    name: str
    verdict: str
    outcome: str  # "tuned", "default", "unfinished" or "failed".
    facts: tuple[tuple[str, str], ...]
    trials: tuple[Trial, ...]
    default: int | None
    winner: int | None
    unit: str  # What a board counted, if the times are counts.


class Content(NamedTuple):
    """A whole page. A model's `variants` are its further builds, and each has a `build` that says what it is for."""

    title: str
    facts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    histories: tuple[History, ...] = ()
    overview: Overview | None = None
    searches: tuple[Search, ...] = ()
    units: Units | None = None
    build: str = ""
    variants: tuple["Content", ...] = ()
