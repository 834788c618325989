"""Random loop nests as a careless person might write them: some right, some racy, some out of bounds."""

import random

from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import (
    Allocate,
    Block,
    BlockAxis,
    Buffer,
    BufferRegion,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Range,
    View,
    While,
    sequence,
)

SIDE = 12
KINDS = [LoopKind.SERIAL] * 6 + [LoopKind.PARALLEL, LoopKind.VECTORIZED, LoopKind.UNROLLED]


def _buffer(name, *shape):
    return Buffer(name, ops.convert_shape(shape, name), "int32")


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.size = Var("n")
        self.inputs = [_buffer("A", SIDE, SIDE), _buffer("P", SIDE), _buffer("Q", self.size)]
        self.outputs = [_buffer("B", SIDE, SIDE), _buffer("C", SIDE)]
        self.temporaries = [_buffer("T", SIDE, SIDE), _buffer("U", SIDE)]
        self.count = 0

    def chance(self, share):
        return self.random.random() < share

    def var(self, stem):
        self.count += 1
        return Var(f"{stem}{self.count}")

    def index(self, loops):
        """An index that is usually in range."""
        if not loops or self.chance(0.1):
            return ops.convert(self.random.randrange(3))
        (a, m), (b, n) = self.random.choice(loops), self.random.choice(loops)
        forms = [a, a, a, a + 1, m - 1 - a, a // 2, a % 2, a * 2, a + b, a * n + b, (a * n + b) // 3, (a * n + b) % 3]
        if self.chance(0.06):
            forms = [self.inputs[1][a], a - 1, a * 5, a * a, ops.binary("min", a, 1)]
        return self.random.choice(forms)

    def cell(self, buffer, loops):
        return [self.index(loops) for _ in buffer.shape]

    def value(self, loops, readable=()):
        source = self.random.choice(
            [*self.inputs[:2], *self.inputs[:2], *self.outputs[: self.random.randrange(3)], *readable]
        )
        return source[self.cell(source, loops)] + self.index(loops)

    def condition(self, loops):
        if self.chance(0.3):
            return self.value(loops) > 4
        return self.random.choice([self.index(loops) < 3, self.index(loops).equal(0), self.index(loops) >= 1])

    def loops(self, count):
        return [(self.var("i"), self.random.choice([1, 2, 2, 3, 3, 4, self.size])) for _ in range(count)]

    def around(self, loops, body):
        for var, extent in reversed(loops):
            kind = self.random.choice(KINDS[:-1] if extent is self.size else KINDS)
            body = For(var, ZERO, ops.convert(extent), body, kind)
        return body

    def store(self, loops):
        target = self.random.choice(self.outputs)
        cell = self.cell(target, loops)
        return target.vstore(cell, self.value(loops) + (target[cell] * 3 if self.chance(0.4) else 0))

    def reduction(self, outer, target):
        """A block with an init, whose labels and bindings are not always true."""
        inner = self.loops(self.random.randint(1, 3))
        loops = self.random.sample([*outer, *inner], len(outer) + len(inner))
        groups = [loops[at :: len(target.shape) + 1] for at in range(len(target.shape) + 1)]
        axes = []
        for at, group in enumerate(groups):
            value = ops.row_major([var for var, _ in group], [ops.convert(extent) for _, extent in group])
            value = self.index(loops) if self.chance(0.1) else value
            axes.append(BlockAxis(self.var("v"), Range(ZERO, ops.convert(64)), value, reduces=at == 0))
        step, *cell = [axis.var for axis in axes]
        if self.chance(0.15):
            cell[0] = self.random.choice([step, cell[0] // 2, cell[-1]])
        own = [(axis.var, 3) for axis in axes]
        before = target[self.cell(target, own) if self.chance(0.1) else cell]
        update = target.vstore(cell, before * self.random.choice([1, 1, 2]) + self.inputs[0][step % SIDE, cell[0]])
        predicate = ops.all_of(axis.value < self.random.choice([5, SIDE]) for axis in axes if self.chance(0.4))
        predicate = predicate if self.chance(0.9) else self.condition(loops)
        init = target.vstore(cell, self.value(own[1:]) if self.chance(0.3) else 1)
        block = Block(f"R{self.count}", (*axes[1:], axes[0]), update, predicate, init)
        if self.chance(0.2):
            block = sequence(self.random.sample([block, self.store(loops)], 2))
        return inner, [axis.value for axis in axes[1:]], block

    def staged(self, outer):
        """Fills part of a temporary, and reads some of that part or, at times, what an earlier iteration left."""
        temporary, target = self.random.choice(self.temporaries), self.random.choice(self.outputs)
        if self.chance(0.4):
            inner, cell, producer = self.reduction(outer, temporary)
        else:
            inner = self.loops(self.random.randint(0, 2))
            cell = [self.index(outer) * self.chance(0.7) + self.index(inner) for _ in temporary.shape]
            producer = temporary.vstore(cell, self.value([*outer, *inner]))
            if self.chance(0.3):
                producer = If(
                    self.condition([*outer, *inner]), producer, temporary.vstore(cell, 7) if self.chance(0.5) else None
                )
        loops = [*outer, *inner]
        cell = self.cell(temporary, loops) if self.chance(0.15) else cell
        place = (
            [var for var, _ in loops[-len(target.shape) :]]
            if len(loops) > 1 and self.chance(0.7)
            else self.cell(target, loops)
        )
        consumer = target.vstore(place, temporary[cell] + target[place])
        if self.chance(0.3):
            return self.around(inner, sequence([producer, consumer]))
        return sequence([self.around(inner, producer), self.around(inner, consumer)])

    def viewing(self, loops, depth):
        """Statements in which a view stands in for an output or a temporary, or beside it."""
        buffers = self.random.choice([self.outputs, self.temporaries])
        source, saved = buffers[0], buffers[1]
        box = (Range(ops.as_index(self.index(loops)), ONE), Range(ops.as_index(self.index(loops) % 3), ops.convert(9)))
        view = buffers[1] = _buffer(f"V{self.count}", 9)
        body = self.statement(loops, depth + 1)
        buffers[1] = saved
        return View(view, BufferRegion(source, box), body)

    def repeating(self, loops, depth):
        turns = _buffer(f"W{self.count}", 1)
        body = sequence([self.statement(loops, depth + 1), turns.vstore(0, turns[0] + 1)])
        return Allocate((turns,), sequence([turns.vstore(0, 0), While(turns[0] < 2, body)]))

    def statement(self, loops, depth):
        if depth < 3 and self.chance(0.15):
            return self.random.choice([self.viewing, self.viewing, self.repeating])(loops, depth)
        kind = self.random.choice(
            ["loop"] * (3 - depth) * 3 + ["store", "reduce", "stage", "stage", "if", "let", "two"]
        )
        if kind == "reduce":
            inner, _, block = self.reduction(loops, self.random.choice(self.outputs))
            return self.around(inner, block)
        if kind == "stage":
            return self.staged(loops)
        if kind == "store" or depth >= 3:
            return self.store(loops)
        if kind == "loop":
            inner = self.loops(1)
            return self.around(inner, self.statement([*loops, *inner], depth + 1))
        if kind == "if":
            return If(self.condition(loops), self.statement(loops, depth + 1))
        if kind == "let":
            var = self.var("x")
            value = ops.as_index(self.value(loops) % 3 if self.chance(0.5) else self.index(loops))
            return Let(var, value, self.statement([*loops, (var, 3)], depth + 1))
        return sequence([self.statement(loops, depth + 1), self.statement(loops, depth + 1)])


def random_function(seed):
    """A function of int32 arrays: the inputs A, P and Q, then the outputs B and C."""
    writer = _Writer(seed)
    body = Allocate(tuple(writer.temporaries), writer.statement([], 0))
    return PrimFunc((*writer.inputs, *writer.outputs), body)
