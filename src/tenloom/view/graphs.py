"""The page's three graphs, of a te schedule or of a function of blocks. The page lays them out itself."""

from collections.abc import Iterator, Sequence

from tenloom.ir.stmt import THREAD_TAGS, Block, Buffer, For, PrimFunc, Stmt
from tenloom.ir.visit import buffers_read, buffers_written, children, statements
from tenloom.view.content import Edge, Graph, Graphs, Node, Row
from tenloom.view.nest import loop_kind, type_text
from tenloom.view.structure import AxisShown, StageShown

_ROOT = Node((Row("root"),), "root")


def _loop_row(name: str, extent: str, how: str, reduces: bool = False) -> Row:
    how = how or "reduce" * reduces
    return Row(name, f"{how} {extent}".strip(), "thread" if how in THREAD_TAGS else how)


def _axis_row(axis: AxisShown, name: str) -> Row:
    return _loop_row(name, axis.span[1] if axis.span else "?", axis.how, axis.kind == "kCommReduce")


def _heading(stage: StageShown) -> Row:
    return Row(stage.name, stage.role if stage.scope == "global" else stage.scope, "heading")


def _stage_tree(stages: Sequence[StageShown]) -> Graph:
    shown = [at for at, stage in enumerate(stages) if stage.role not in ("input", "inlined")]
    numbers, nodes, edges = {at: number for number, at in enumerate(shown, 1)}, [_ROOT], []
    for at in shown:
        stage = stages[at]
        loops = [_axis_row(stage.axes[axis], stage.axes[axis].name) for axis in stage.loops]
        nodes.append(Node((_heading(stage), *loops), stage.role, stage.formula))
        parent, axis = stage.attachment or (-1, -1)
        row = 1 + stages[parent].axes[axis].position if parent in numbers else None
        edges.append(Edge(numbers.get(parent, 0), numbers[at], row))
    return Graph("", tuple(nodes), tuple(edges), across=True)


def _stage_axes(stage: StageShown) -> Graph:
    # A derived axis repeats its parents' names, which the arrows say already.
    made = {at: stage.axes[at].name.rpartition(".")[2] for each in stage.relations for at in each.results}
    nodes = [
        Node((_axis_row(axis, made.get(at, axis.name)),), "axis" if axis.position >= 0 else "replaced", axis.name)
        for at, axis in enumerate(stage.axes)
    ]
    edges = [Edge(source, result) for each in stage.relations for source in each.sources for result in each.results]
    return Graph(stage.name, tuple(nodes), tuple(edges), across=True)


def _stage_dataflow(stages: Sequence[StageShown]) -> Graph:
    nodes = [
        Node(
            (_heading(stage), *(Row(f"{each.dtype}[{', '.join(each.shape)}]") for each in stage.outputs)),
            stage.role,
            stage.formula,
        )
        for stage in stages
    ]
    edges = {Edge(source, at): None for at, stage in enumerate(stages) for source, _ in stage.inputs}
    return Graph("", tuple(nodes), tuple(edges))


def of_stages(stages: Sequence[StageShown]) -> Graphs:
    """Return the graphs of a te schedule."""
    axes = tuple(_stage_axes(stage) for stage in stages if stage.axes and stage.role != "inlined")
    return Graphs((_stage_tree(stages),), axes, (_stage_dataflow(stages),))


def _nests(stmt: Stmt) -> Iterator[For | Block]:
    """Yield the outermost loops and blocks inside a statement."""
    for child in children(stmt):
        yield from [child] if isinstance(child, For | Block) else _nests(child)


def _row_of(stmt: For | Block) -> Row:
    if isinstance(stmt, Block):
        return Row(stmt.name, "block", "heading")
    return _loop_row(stmt.var.name, repr(stmt.extent), loop_kind(stmt))


def _block_tree(title: str, function: PrimFunc) -> Graph:
    nodes, edges = [_ROOT], []

    def add(first: For | Block, parent: int, row: int | None) -> None:
        chain = [first]
        while len(inside := list(_nests(chain[-1]))) == 1:
            chain += inside
        number = len(nodes)
        nodes.append(Node(tuple(map(_row_of, chain))))
        edges.append(Edge(parent, number, row))
        for each in inside:
            add(each, number, len(chain) - 1)

    for outermost in _nests(Block("", (), function.body)):
        add(outermost, 0, None)
    return Graph(title, tuple(nodes), tuple(edges), across=True)


def _block_axes(block: Block, loops: Sequence[For]) -> Graph:
    used = [loop for loop in loops if any(loop.var in axis.value.free for axis in block.axes)]
    nodes = [
        Node((_loop_row(axis.var.name, repr(axis.domain.extent), "", axis.reduces),), "replaced", repr(axis.value))
        for axis in block.axes
    ]
    edges = [
        Edge(at, number)
        for at, axis in enumerate(block.axes)
        for number, loop in enumerate(used, len(nodes))
        if loop.var in axis.value.free
    ]
    return Graph(block.name, (*nodes, *(Node((_row_of(loop),), "axis") for loop in used)), tuple(edges), across=True)


def _block_dataflow(title: str, blocks: Sequence[Block]) -> Graph:
    innermost = [block for block in blocks if not any(isinstance(each, Block) for each in statements(block.body))]
    nodes = [Node((_row_of(block),), "temporary") for block in innermost]
    numbers: dict[Buffer, int] = {}

    def number(buffer: Buffer) -> int:
        if buffer not in numbers:
            numbers[buffer] = len(nodes)
            nodes.append(Node((Row(buffer.name, buffer.scope), Row(type_text(buffer))), "input"))
        return numbers[buffer]

    edges = []
    for at, block in enumerate(innermost):
        written = buffers_written(block)
        edges += [Edge(number(each), at) for each in sorted(buffers_read(block) - written, key=lambda each: each.name)]
        edges += [Edge(at, number(each)) for each in sorted(written, key=lambda each: each.name)]
    return Graph(title, tuple(nodes), tuple(edges))


def of_blocks(functions: dict[str, PrimFunc]) -> Graphs:
    """Return the graphs of the functions of a block schedule."""
    tree, axes, dataflow = [], [], []
    for name, function in functions.items():
        title, everything = name * (len(functions) > 1), list(statements(function.body))
        blocks = [each for each in everything if isinstance(each, Block)]
        loops = list({each.var: each for each in everything if isinstance(each, For)}.values())
        tree.append(_block_tree(title, function))
        axes += [_block_axes(block, loops) for block in blocks if block.axes]
        dataflow.append(_block_dataflow(title, blocks))
    return Graphs(tuple(tree), tuple(axes), tuple(dataflow))
