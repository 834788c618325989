"""Generates the code of expressions. Inside a vector loop, those that vary become vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tenloom.arith.linear import Linear, factors, form_of, margin
from tenloom.base.dtypes import size_of
from tenloom.codegen.floor_division import expand_floor_division, is_float_floor_division
from tenloom.codegen.llvm import arithmetic, casts, elementary, values, words
from tenloom.codegen.llvm.builder import Builder, Index, spelled
from tenloom.codegen.llvm.calls import CALLS, Caller
from tenloom.codegen.llvm.memory import DENSE_STRIDE, Pointer
from tenloom.codegen.llvm.rounding import match_rounding, rounded_within
from tenloom.codegen.llvm.scope import Scope, failing
from tenloom.codegen.llvm.sorting import emit_sort
from tenloom.codegen.llvm.tables import fits_registers, looked_up
from tenloom.codegen.llvm.values import Value, any_lane, constant, constant_vector, instruction, select, splat
from tenloom.ir import ops
from tenloom.ir.branches import shared_conditionals
from tenloom.ir.expr import CONDITIONALS, Expr, FloatImm, IntImm, Load, StringImm, Var, constant_value
from tenloom.ir.semantics import INDEX_OPERATORS
from tenloom.ir.sorts import sort_of
from tenloom.ir.stmt import REGISTER_SCOPE, Buffer
from tenloom.ir.visit import subexpressions
from tenloom.runtime.signature import Fault

# Further than any lane can reach from the first, and safely inside 32 bits.
_FAR = 1 << 30
# Elements that are reached from one address by constant offsets.
_NEARBY = 4096


def _scalar(index: Index) -> Value:
    return Value(spelled(index), "int64")


def _steepest_step(form: Linear, var: Var) -> int | None:
    """Return the most that an index of minima and maxima can grow for each step of a variable."""
    total = 0
    for atom, factor in form.terms.items():
        if var in atom.free:
            if atom is not var and atom.op not in ("min", "max"):
                return None
            steps = [factor] if atom is var else [_steepest_step(form_of(arg) * factor, var) for arg in atom.args]
            if None in steps:
                return None
            total += max(step or 0 for step in steps)
    return total


class Evaluator:
    """Evaluates the expressions of one statement, each shared part once."""

    def __init__(self, builder: Builder, scope: Scope, known: dict[Expr, Value] | None = None) -> None:
        self._builder, self._scope = builder, scope
        self._known = dict(known or {})
        self._calls = builder.calls

    def index(self, expr: Expr) -> Index:
        """Evaluate an index that is the same in every lane. Of a varying one, give the first lane's."""
        return self._sum(form_of(expr))

    def _sum(self, form: Linear) -> Index:
        return self._builder.add(*self._parts(form))

    def _parts(self, form: Linear) -> tuple[Index, int]:
        """Evaluate an index but for its constant, so that unrolled copies share the rest."""
        builder, const, variables = self._builder, form.const, self._scope.variables
        terms: dict[str, int] = {}
        for atom, times in form.terms.items():
            bound = isinstance(atom, Var) and variables[atom]
            if type(bound) is int:
                const += bound * times
                continue
            names = []
            for value in map(self._atom, factors(atom) if atom.op == "mul" else (atom,)):
                if isinstance(value, int):
                    times *= value
                else:
                    names.append(value)
            if not names:
                const += times
            elif times:
                name = builder.product(names) if len(names) > 1 else names[0]
                terms[name] = terms.get(name, 0) + times
        return builder.weighted_sum(tuple(terms.items())) if terms else 0, const

    def assume(self, form: Linear, *, holds: bool = True) -> None:
        """Note whether `form >= 0` for the rest of the builder's region."""
        if not any(atom.reads or self._scope.varies(atom) for atom in form.terms):
            variable, const = self._parts(form)
            low, high = self._builder.bounds_of(variable)
            self._builder.bound(variable, *((max(low, -const), high) if holds else (low, min(high, -const - 1))))

    def _atom(self, atom: Expr) -> Index:
        if isinstance(atom, Var):
            value = self._scope.variables[atom]
            assert not isinstance(value, Value)
            return value
        if not atom.args:
            return self.index(atom)
        if atom.op not in INDEX_OPERATORS:
            return self._once(atom, self._opaque_atom).ref
        if atom.reads or self._scope.varies(atom):
            return self._compound(atom)
        key = atom, *map(self._scope.variables.__getitem__, atom.free)
        index: Index | None = self._builder.recall(key)
        if index is None:
            index = self._compound(atom)
            # A condition may have been decided by a branch around this place.
            if not any(part.op in CONDITIONALS for part in subexpressions(atom)):
                self._builder.remember(key, index)
        return index

    def _compound(self, atom: Expr) -> Index:
        if atom.op in ("add", "sub"):  # A factor of a product that was too large to multiply out.
            return self.index(atom)
        a, b = self.index(atom.args[0]), self.index(atom.args[1])
        if isinstance(a, int) and isinstance(b, int):
            return int(INDEX_OPERATORS[atom.op](a, b))
        return self._index_operation(atom, _scalar(a), _scalar(b)).ref

    def _index_operation(self, atom: Expr, a: Value, b: Value) -> Value:
        if atom.op in ("mul", "min", "max"):
            return arithmetic.apply(self._builder, atom.op, a, b)
        natural = all(self._scope.analyzer.interval(form_of(arg))[0] >= 0 for arg in atom.args)
        return arithmetic.divide(self._builder, atom.op, a, b, natural=natural)

    def _opaque_atom(self, atom: Expr) -> Value:
        if atom.op in CONDITIONALS:
            return self._conditional(atom, "int64")
        value = self.value(atom.args[0], "int64")
        return self._checked(atom, value) if atom.op == "checked" else value

    def _checked(self, check: Expr, index: Value) -> Value:
        builder, lanes, extent = self._builder, self._scope.lanes, self.index(check.args[1])
        wrong = instruction(builder, "icmp uge", index, _scalar(extent), "bool")
        if lanes is not None and lanes.mask is not None:
            wrong = instruction(builder, "and", wrong, lanes.mask)
        with failing(builder, self._scope, any_lane(builder, wrong)) as report:
            culprit = select(builder, wrong, index, constant(0, "int64"))
            culprit = arithmetic.combine_lanes(builder, "max", culprit._replace(dtype="uint64"))
            assert isinstance(check.args[2], StringImm)
            report(
                Fault("bounds", (f"{check.args[2].value}: the index is ", " and the extent is ", "")),
                culprit.ref,
                extent,
            )
        return index

    def _fits_32_bits(self, form: Linear) -> bool:
        low, high = self._scope.analyzer.interval(form)
        operands = [arg for atom in form.terms if atom.op in INDEX_OPERATORS for arg in atom.args]
        return low >= -_FAR and high <= _FAR and all(self._fits_32_bits(form_of(arg)) for arg in operands)

    def _lane_indices(self, form: Linear, dtype: str | None = None) -> Value:
        """Evaluate an index in every lane, in 32 bits if that is enough."""
        builder, scope = self._builder, self._scope
        dtype = dtype or ("int32" if self._fits_32_bits(form) else "int64")
        shared = self._shared_part(form)
        total = casts.cast(builder, _scalar(self._sum(shared)), dtype)
        for atom, coefficient in (form - shared).terms.items():
            assert scope.lanes is not None
            if atom is scope.lanes.var:
                first = casts.cast(builder, _scalar(self._atom(atom)), dtype)
                term = instruction(builder, "add", first, constant_vector(range(scope.lanes.count), dtype))
            elif atom.op in INDEX_OPERATORS:
                term = self._index_operation(atom, *(self._lane_indices(form_of(arg), dtype) for arg in atom.args))
            else:
                term = casts.cast(builder, self._varying_atom(atom), dtype)
            total = instruction(builder, "add", total, instruction(builder, "mul", term, coefficient))
        return total

    def _varying_atom(self, atom: Expr) -> Value:
        if not isinstance(atom, Var):
            return self._once(atom, self._opaque_atom)
        value = self._scope.variables[atom]
        assert isinstance(value, Value)
        return value

    def _shared_part(self, form: Linear) -> Linear:
        return Linear(form.const, {atom: c for atom, c in form.terms.items() if not self._scope.varies(atom)})

    def _stride(self, form: Linear) -> Index | None:
        """Return the step from one lane to the next, if it is always the same."""
        lanes = self._scope.lanes
        assert lanes is not None
        if len(lanes.varying) > 1 and any(atom.free & lanes.varying - {lanes.var} for atom in form.terms):
            return None
        stride = form.stride(lanes.var)
        return None if stride is None else self._sum(stride)

    def value(self, expr: Expr, dtype: str | None = None) -> Value:
        """Evaluate an expression, converting it to `dtype` if one is given."""
        builder, dtype = self._builder, dtype or expr.dtype
        if isinstance(expr, IntImm | FloatImm):
            return constant(expr.value, dtype) if dtype == expr.dtype else self.value(ops.cast(dtype, expr))
        if expr.is_index:
            exact = self._lane_indices(form_of(expr)) if self._scope.varies(expr) else _scalar(self.index(expr))
            return casts.cast(builder, exact, dtype)
        if isinstance(expr, Var):
            return casts.cast(builder, self._varying_atom(expr), dtype)
        return casts.cast(builder, self._once(expr, self._compute), dtype)

    def _once(self, expr: Expr, compute: Callable[[Expr], Value]) -> Value:
        calls = self._forget_stale()
        value = self._known.get(expr)
        if value is None:
            value = compute(expr)
            if self._builder.calls == calls:  # A call is made each time that it is written.
                self._known[expr] = value
        return value

    def _forget_stale(self) -> int:
        if self._calls != self._builder.calls:
            self._known, self._calls = {}, self._builder.calls
        return self._calls

    def _compute(self, expr: Expr) -> Value:
        builder, op, args = self._builder, expr.op, expr.args
        if isinstance(expr, Load):
            return casts.from_memory(builder, self._load(expr), expr.dtype)
        if op in CONDITIONALS:
            return self._conditional(expr, expr.dtype)
        if op in CALLS:
            return Caller(builder, self._scope, self).emit(expr, discarded=False)
        if expr.dtype == "bool" and op in ("and", "or") and args[1].reads:
            sides = (args[1], False) if op == "and" else (True, args[1])
            return self.value(ops.conditional("if_then_else", args[0], *sides))
        if is_float_floor_division(expr):
            return self.value(expand_floor_division(expr), expr.dtype)
        if op == "cast" and (rounding := match_rounding(expr)):
            return rounded_within(builder, self.value(rounding.operand), rounding)
        if op in ("cast", "argument"):
            return self.value(args[0], expr.dtype)
        if op == "reinterpret":
            return casts.reinterpret(builder, self.value(args[0], ops.operand_dtype(expr)), expr.dtype)
        if op in INDEX_OPERATORS and args[0].is_index and args[1].is_index:
            return self._compare_indices(expr)
        if (word := words.evaluate(builder, self._scope, self, expr)) is not None:
            return word
        operands = [self.value(arg, ops.operand_dtype(expr)) for arg in args]
        if op == "pow" and isinstance(args[1], FloatImm):
            power = elementary.constant_power(builder, operands[0], args[1].value)
            if power is not None:
                return casts.rounded(builder, power)
        return arithmetic.apply(builder, op, *operands)

    def _in_this_copy(self, form: Linear) -> Linear:
        """Put in the values that unrolled loops have given their variables."""
        bound = self._scope.variables
        fixed = {atom: at for atom in form.terms if isinstance(atom, Var) and isinstance(at := bound.get(atom), int)}
        rest = {atom: factor for atom, factor in form.terms.items() if atom not in fixed}
        return Linear(form.const + sum(at * form.terms[atom] for atom, at in fixed.items()), rest)

    def _compare_indices(self, comparison: Expr) -> Value:
        builder, form = self._builder, margin(comparison)
        op = comparison.op if form is None else "ge"
        form = form_of(comparison.args[0]) - form_of(comparison.args[1]) if form is None else form
        lanes = self._scope.lanes
        if lanes is None or not self._scope.varies(comparison):
            variable, const = self._parts(form)
            if isinstance(variable, int):
                return constant(INDEX_OPERATORS[op](variable + const, 0), "bool")
            least, greatest = builder.bounds_of(variable)
            low, high = self._scope.analyzer.interval(self._in_this_copy(form))
            low, high = max(low, least + const), min(high, greatest + const)
            if op == "ge" and (low >= 0 or high < 0):
                return constant(low >= 0, "bool")
            return arithmetic.apply(builder, op, _scalar(builder.add(variable, const)), _scalar(0))
        stride = self._stride(form)
        if isinstance(stride, int) and abs(stride) * lanes.count < _FAR:
            first = builder.extremum("max", builder.extremum("min", self._sum(form), _FAR), -_FAR)
            steps = constant_vector([-stride * lane for lane in range(lanes.count)], "int32")
            return arithmetic.apply(builder, op, casts.cast(builder, _scalar(first), "int32"), steps)
        gaps = self._lane_indices(form)
        return arithmetic.apply(builder, op, gaps, constant(0, gaps.dtype))

    def _conditional(self, expr: Expr, dtype: str) -> Value:
        builder, scope = self._builder, self._scope
        condition, (if_true, if_false) = self.value(expr.args[0]), expr.args[1:]
        if condition.ref in ("true", "false"):
            return self.value(if_true if condition.ref == "true" else if_false, dtype)
        if expr.op == "select" or not (self._may_fault(if_true) or self._may_fault(if_false)):
            return select(builder, condition, self.value(if_true, dtype), self.value(if_false, dtype))
        for shared in shared_conditionals(expr):
            self.value(shared)

        def side(branch: Expr, where: Value | None) -> Value:
            lanes = scope.lanes.only(builder, where, maybe_idle=True) if scope.lanes and where else scope.lanes
            self._forget_stale()
            return Evaluator(builder, replace(scope, lanes=lanes, square=None), self._known).value(branch, dtype)

        if condition.lanes == 1 and isinstance(if_true, Load) and self._masks(if_true) and not if_false.reads:
            loaded = casts.cast(builder, self._load_if(condition, if_true), dtype)
            fill = self.value(if_false, dtype)
            if fill == constant(0, dtype):
                return loaded  # A load that is switched off gives zeros.
            return select(builder, splat(builder, condition, loaded.lanes), loaded, fill)
        if condition.lanes > 1:
            opposite = arithmetic.apply(builder, "not", condition)
            return select(builder, condition, side(if_true, condition), side(if_false, opposite))
        count = scope.lanes.count if scope.lanes and scope.varies(expr) else 1
        result = builder.either(
            condition.ref,
            values.type_of(dtype, count),
            lambda: splat(builder, side(if_true, None), count).ref,
            lambda: splat(builder, side(if_false, None), count).ref,
        )
        return Value(result, dtype, count)

    def _masks(self, load: Load) -> bool:
        """Tell whether a load is of a whole vector, which the machine can switch off."""
        if load.args[0].reads or not self._scope.varies(load):
            return False
        return self._builder.machine.masks_loads(size_of(load.dtype)) and self._stride(form_of(load.args[0])) == 1

    def _load_if(self, condition: Value, load: Load) -> Value:
        """Load with no branch, so that the unrolled copies of a padded window can share their loads.

        A load that is switched off is very slow if its page is absent, so it is pointed into the buffer.
        """
        builder, form, lanes = self._builder, self._in_this_copy(form_of(load.args[0])), self._scope.lanes
        assert lanes is not None
        near = form.const % _NEARBY
        far = select(builder, condition, _scalar(self._sum(form - near)), _scalar(0))
        running = lanes.only(builder, splat(builder, condition, lanes.count), maybe_idle=True)
        loaded = self._pointer(load.source, Linear(0)).plus(far.ref).plus(near).load_strided(1, running)
        assert loaded is not None
        return casts.from_memory(builder, loaded, load.dtype)

    def _may_fault(self, root: Expr) -> bool:
        """Tell whether evaluating an expression touches memory that has not been touched yet."""
        self._forget_stale()
        pending, seen = [root], set()
        while pending:
            expr = pending.pop()
            if expr.reads and expr not in self._known and expr not in seen:
                if expr.op in ("load", "checked") or expr.op in CALLS:
                    return True
                seen.add(expr)
                pending.extend(expr.args)
        return False

    def _pointer(self, buffer: Buffer, form: Linear) -> Pointer:
        base = Pointer(self._builder, self._scope.buffers[buffer], values.stored_as(buffer.dtype))
        variable, const = self._parts(form)
        return base.plus(variable).plus(const)

    def address(self, element: Load) -> str:
        """Return the address of an element."""
        return self._pointer(element.source, form_of(element.args[0])).address

    def _load(self, load: Load) -> Value:
        builder, buffer, lanes, form = self._builder, load.source, self._scope.lanes, form_of(load.args[0])
        if lanes is None or not self._scope.varies(load):
            pointer = self._pointer(buffer, form)
            if lanes is None or lanes.mask is None or not lanes.maybe_idle:
                return pointer.load()
            zero = constant(0, values.stored_as(buffer.dtype))
            return zero._replace(
                ref=builder.either(
                    any_lane(builder, lanes.mask), zero.type, lambda: pointer.load().ref, lambda: zero.ref
                )
            )
        stride = self._stride(form)
        if stride is not None:
            if stride == 1 and buffer.scope == REGISTER_SCOPE:
                return self._pointer(buffer, form).load(lanes.count)
            loaded = self._load_from_square(load, stride) or self._pointer(buffer, form).load_strided(stride, lanes)
            if loaded is not None:
                return loaded
        if fits_registers(builder.machine, buffer):
            return looked_up(builder, self._pointer(buffer, Linear()), self._offsets(form), buffer.dtype)
        shared = self._shared_part(form)
        offsets = self._quotient_offsets(form - shared)
        if offsets and max(offsets) - min(offsets) < lanes.count:
            return self._pointer(buffer, shared).load_picked(offsets, lanes.count)

        def gathered() -> Value:
            return self._pointer(buffer, shared).gather(self._offsets(form - shared), lanes.mask)

        checks = {
            atom: factor for atom, factor in form.terms.items() if atom.op == "checked" and self._scope.varies(atom)
        }
        unchecked = sum((form_of(atom.args[0]) * factor for atom, factor in checks.items()), form - Linear(0, checks))
        step = _steepest_step(unchecked, lanes.var) if len(lanes.varying) == 1 and stride is None else None
        if step is None or not 0 < step <= min(DENSE_STRIDE, lanes.count // 2):
            return gathered()
        # An index that is clamped or reflected moves evenly, except in the vectors at the edges.
        for check in checks:
            self._varying_atom(check)
        last = self._scope.bind(lanes.var, builder.add(self._atom(lanes.var), lanes.count - 1))
        reach = builder.add(self._sum(unchecked), step * (lanes.count - 1))
        is_even = builder.pure(f"icmp eq i64 {Evaluator(builder, last)._sum(unchecked)}, {reach}")

        def even() -> str:
            loaded = self._pointer(buffer, unchecked).load_strided(step, lanes)
            assert loaded is not None
            return loaded.ref

        zeros = constant(0, values.stored_as(buffer.dtype), lanes.count)
        return zeros._replace(ref=builder.either(is_even, zeros.type, even, lambda: gathered().ref))

    def _quotient_offsets(self, form: Linear) -> list[int] | None:
        """Return each running lane's value of an index such as `lane // 8 * 8`, if all are constants."""
        lanes = self._scope.lanes
        if lanes is None or not lanes.leading or len(form.terms) != 1:
            return None
        ((atom, factor),), first = form.terms.items(), self._atom(lanes.var)
        if atom.op != "floordiv" or atom.args[0] is not lanes.var or not isinstance(first, int):
            return None
        divisor = constant_value(atom.args[1])
        return [(first + lane) // divisor * factor for lane in range(lanes.leading)] if divisor else None

    def _offsets(self, form: Linear) -> Value:
        assert self._scope.lanes is not None
        return splat(self._builder, self._lane_indices(form), self._scope.lanes.count)

    def _load_from_square(self, load: Load, stride: Index) -> Value | None:
        """If the unrolled loop runs along memory and the lanes across it, load rows and transpose them."""
        builder, square, lanes, form = self._builder, self._scope.square, self._scope.lanes, form_of(load.args[0])
        if square is None or lanes is None or lanes.left is None or lanes.count > builder.machine.lanes(load.dtype):
            return None
        if stride in (0, 1) or (stride in range(DENSE_STRIDE + 1) and lanes.count != square.count):
            return None
        along = form.stride(square.var)
        if along is None or not along.same_as(Linear(1)):
            return None
        key = load, self._atom(lanes.var)
        if key not in square.transposed:
            corner = self._pointer(load.source, form - square.step)
            square.transposed[key] = corner.load_columns(stride, square.count, lanes)
        return square.transposed[key][square.step]

    def perform(self, expr: Expr) -> None:
        """Evaluate an expression for its effect."""
        if expr.op in CALLS:
            Caller(self._builder, self._scope, self).emit(expr, discarded=True)
        elif expr.op == "sort":
            keys, *numbers = sort_of(expr)
            emit_sort(self._builder, self._scope.buffers[keys].pointer, keys.dtype, *map(self.index, numbers))
        elif expr.op == "prefetch":
            self._prefetch(expr.args[0])
        elif expr.dtype not in ("void", "handle"):  # A barrier has only one thread to wait for.
            self.value(expr)

    def _prefetch(self, place: Expr) -> None:
        assert isinstance(place, Load)
        form = form_of(place.args[0])
        evenly = not self._scope.varies(place) or self._stride(form) is not None
        self._pointer(place.source, form if evenly else self._shared_part(form)).prefetch()

    def store(self, buffer: Buffer, index: Expr, value: Value) -> None:
        """Store a value from every running lane."""
        builder, lanes, form = self._builder, self._scope.lanes, form_of(index)
        bits = casts.to_memory(builder, value)
        if lanes is None or (bits.lanes == 1 and not self._scope.varies(index)):
            self._pointer(buffer, form).store(bits)
            return
        bits, stride = splat(builder, bits, lanes.count), self._stride(form)
        if stride == 1 and buffer.scope == REGISTER_SCOPE:
            pointer = self._pointer(buffer, form)
            pointer.store(select(builder, lanes.mask, bits, pointer.load(lanes.count)) if lanes.mask else bits)
        elif stride is None or not self._pointer(buffer, form).store_strided(bits, stride, lanes):
            shared = self._shared_part(form)
            self._pointer(buffer, shared).scatter(bits, self._offsets(form - shared), lanes.mask)

    def store_interleaved(self, buffer: Buffer, index: Expr, vectors: Sequence[Value]) -> None:
        """Store the running lanes of several vectors in turn, from the first lane's index on."""
        builder, lanes = self._builder, self._scope.lanes
        assert lanes is not None
        bits = [splat(builder, casts.to_memory(builder, each), lanes.count) for each in vectors]
        self._pointer(buffer, form_of(index)).store_interleaved(bits, lanes)
