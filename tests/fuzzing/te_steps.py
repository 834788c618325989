"""Random steps for a te schedule. Most are plausible, and some are not."""

from tenloom import te, tir
from tenloom.ir.visit import rewrite_loads, substitute
from tenloom.te.plan import Split

_THREADS = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.x", "vthread"]


def loops_intrinsic(op, parts):
    """An intrinsic that does the work of a single-valued `op` in plain loops, on buffers of any strides."""
    tensors = [*op.input_tensors, op.output(0)]
    binds = {
        each: tir.decl_buffer(each.shape, each.dtype, each.name, [te.var("s") for _ in each.shape], offset_factor=1)
        for each in tensors
    }
    formula, out = op.formula, binds[op.output(0)]

    def nest(axes, innermost):
        builder, values = tir.ir_builder.create(), {}

        def open_loops(rest):
            if not rest:
                cell = [values[axis.var] for axis in op.axis]
                term = rewrite_loads(substitute(formula.values[0], values), lambda x: binds[x.source].vload(x.indices))
                builder.emit(out.vstore(cell, innermost(out.vload(cell), term)))
                return
            with builder.for_range(0, rest[0].dom.extent) as values[rest[0].var]:
                open_loops(rest[1:])

        open_loops(axes)
        return builder.get()

    def statements(ins, outs):
        if formula.combiner is None:
            return nest(op.axis, lambda total, term: term)
        reset = nest(op.axis, lambda total, term: formula.combiner.identity_element[0])
        update = nest([*op.axis, *op.reduce_axis], lambda total, term: formula.combiner.combine([total], [term])[0])
        builder = tir.ir_builder.create()
        builder.emit(reset)
        builder.emit(update)
        return [each if wanted else None for each, wanted in zip((builder.get(), reset, update), parts, strict=True)]

    return te.decl_tensor_intrin(op, statements, "loops", binds)


class Stepper:
    """Each public method tries one primitive, or a few that belong together."""

    def __init__(self, schedule, program, random, threads):
        self.s, self.program, self.random = schedule, program, random
        self.intrinsics = []
        moves = ["split"] * 6 + ["compute_at"] * 9 + ["reorder", "fuse", "mark", "cache_read", "cache_write"] * 3
        moves += ["tile", "inline", "root", "rfactor", "rfactor", "pragma", "prefetch", "align", "operand", "lanes"]
        moves += ["pad", "group", "layout", "layout", "scope", "expand"] + ["double", "rolling", "tensorize"] * 2
        self.moves = moves + (["bind"] * 12 + ["scope"] * 3 + ["cooperate"] * 4 + ["predicate", "env"] * 2) * threads

    def step(self):
        stages = [each for each in self.s.stages if not isinstance(each.op, te.PlaceholderOp)]
        getattr(self, self.random.choice(self.moves))(self.random.choice(stages))

    def _leaf(self, stage):
        return self.random.choice(stage.leaf_iter_vars or [None])

    def _factor(self):
        return self.random.choice([1, 2, 2, 3, 3, 4, 5, 8, *self.program.sizes])

    def _readers(self, stage):
        return [each for each in self.s.stages if stage in [self.s[tensor] for tensor in each.op.input_tensors]]

    def _input(self, stage):
        return self.random.choice(stage.op.input_tensors)

    def split(self, stage):
        stage.split(self._leaf(stage), **{self.random.choice(["factor", "factor", "nparts"]): self._factor()})

    def tile(self, stage):
        stage.tile(self._leaf(stage), self._leaf(stage), self._factor(), self._factor())

    def fuse(self, stage):
        start = self.random.randrange(len(stage.leaf_iter_vars) or 1)
        stage.fuse(*stage.leaf_iter_vars[start : start + self.random.choice([0, 2, 2, 2, 3])])

    def reorder(self, stage):
        stage.reorder(*self.random.sample(stage.leaf_iter_vars, len(stage.leaf_iter_vars)))

    def mark(self, stage):
        kind = self.random.choice(["vectorize", "vectorize", "parallel", "unroll"])
        innermost = kind == "vectorize" and stage.leaf_iter_vars and self.random.random() < 0.7
        getattr(stage, kind)(stage.leaf_iter_vars[-1] if innermost else self._leaf(stage))

    def lanes(self, stage):
        stage.reduce_in_lanes((stage.leaf_iter_vars or [None])[-1])

    def pragma(self, stage):
        stage.pragma(self._leaf(stage), self.random.choice(["auto_unroll_max_step", "unroll_explicit"]), 16)

    def compute_at(self, stage, reading=None):
        host = reading or stage
        while (readers := self._readers(host)) and (host is (reading or stage) or self.random.random() < 0.4):
            host = self.random.choice(readers)
        stage.compute_at(host, self._leaf(host))

    def inline(self, stage):
        stage.compute_inline()

    def root(self, stage):
        stage.compute_root()

    def expand(self, stage):
        self.s.expand_inlined()

    def scope(self, stage):
        stage.set_scope(self.random.choice(["local", "shared", "shared", "global", "warp"]))

    def _maybe_attach(self, result):
        if self.random.random() < 0.6:
            self.compute_at(self.s[result[0] if isinstance(result, tuple) else result])

    def cache_read(self, stage):
        self._maybe_attach(self.s.cache_read(self._input(stage), self.random.choice(["local", "shared"]), [stage]))

    def cache_write(self, stage):
        self._maybe_attach(self.s.cache_write(stage.op.output(0), "local"))

    def rfactor(self, stage):
        axes = [axis for axis in stage.leaf_iter_vars if axis.reduces] or [None]
        self._maybe_attach(self.s.rfactor(stage.op.output(0), self.random.choice(axes), self.random.choice([0, -1])))

    def operand(self, stage):
        axes = [*getattr(stage.op, "axis", []), *getattr(stage.op, "reduce_axis", [])]
        operand = self.random.choice(stage.operands or [self._input(stage)])
        self._maybe_attach(self.s.cache_operand(stage, operand, self.random.sample(axes, len(axes))))

    def pad(self, stage):
        self.split(stage)
        cache = self.s.cache_write(stage.op.output(0), "local")
        cache = cache[0] if isinstance(cache, tuple) else cache
        self.s.pad_tiles(cache, self.random.choice(self.s[cache].op.axis or [None]))

    def prefetch(self, stage):
        tensor, axes = self._input(stage), getattr(stage.op, "axis", None) or [0]
        position = [te.min(self.random.choice(axes) + 1, 3) * 2 % 5 for _ in tensor.shape]
        stage.prefetch(tensor, self._leaf(stage), self.random.choice([1, 2, position]))

    def align(self, stage):
        stage.storage_align((getattr(stage.op, "axis", None) or [None])[0], 4, self.random.randrange(4))

    def group(self, stage):
        group = self.s.create_group(stage.op.output(0), self.program.args[0], self.random.random() < 0.3)
        self.compute_at(group, reading=stage)

    def layout(self, stage):
        if stage.op.output(0).ndim == 0 or any(stage is self.s[output] for output in self.program.outputs):
            return
        shape, size = (stage._plan.layout or stage.op).shape, self.random.choice([2, 3, 4])
        stage.transform_layout(
            self.random.choice(
                [
                    lambda *at: at[::-1],
                    lambda *at: [at[0] // size, *at[1:], at[0] % size],
                    lambda *at: [at[-1] % size, te.AXIS_SEPARATOR, *at[:-1], at[-1] // size],
                    lambda *at: [*at[:-2], *divmod_(at[-1] * shape[-2] + at[-2] if at[1:] else at[0], size)],
                ]
            )
        )

    def double(self, stage):
        cache = self.s[self.s.cache_read(self._input(stage), self.random.choice(["local", "shared"]), stage)]
        chosen = self.random.choice([cache, cache, stage])
        self.compute_at(chosen)
        chosen.double_buffer()

    def rolling(self, stage):
        windows = [each for each in self.s.stages if any(a.name[0] == "r" for a in each.leaf_iter_vars)]
        host = self.random.choice(windows or [stage])
        source = self.s[self._input(host)]
        source.compute_at(host, self.random.choice([a for a in host.leaf_iter_vars if not a.reduces] or [None]))
        source.rolling_buffer()

    def tensorize(self, stage):
        """Tile a stage, and declare an intrinsic for the tile if it reads each input at plain axes."""
        op = stage.op
        if not isinstance(op, te.ComputeOp) or op.num_outputs > 1 or stage.relations or not op.axis:
            return
        roots = [*op.axis[-2:], *op.reduce_axis]
        factors = {axis: self.random.choice([1, 2, 2, 3]) for axis in roots}
        halves = [stage.split(axis, factor) for axis, factor in factors.items()]
        stage.reorder(*(outer for outer, _ in halves), *(inner for _, inner in halves))
        assert all(isinstance(each, Split) for each in stage.relations)
        reducing = [te.reduce_axis((0, factors[axis]), axis.name) for axis in op.reduce_axis]

        def element(*at):
            own = {axis.var: te.const(0) + new for axis, new in zip(roots, [*at, *reducing], strict=True)}

            def local(load):
                used = [next((axis for axis in roots if axis.var is index), None) for index in load.indices]
                while used and used[0] is None:
                    used.pop(0)
                tile = te.placeholder([factors.get(axis, 1) for axis in used], load.dtype, "p")
                return tile(*(0 if axis is None else own[axis.var] for axis in used))

            term = substitute(rewrite_loads(op.formula.values[0], local), own)
            name = op.formula.combiner and op.formula.combiner.name
            return {"sum": te.sum, "max": te.max}[name](term, axis=reducing) if name else term

        tile = te.compute([factors[axis] for axis in op.axis[-2:]], element, "tile")
        parts = self.random.choice([(1, 1, 1), (1, 1, 1), (1, 0, 1), (0, 1, 1), (1, 0, 0)])
        if tile.op.input_tensors:
            intrinsic = loops_intrinsic(tile.op, parts)
            stage.tensorize(halves[0][1], intrinsic)
            self.intrinsics.append(intrinsic)

    def _thread(self):
        return te.thread_axis(self.random.choice([None, None, None, (0, 4)]), self.random.choice(_THREADS))

    def bind(self, stage):
        stage.bind(self._leaf(stage), self._thread())

    def cooperate(self, stage):
        host = self.s[self.program.outputs[0]]
        _, inner = host.split(self._leaf(host), 3)
        host.bind(inner, te.thread_axis("threadIdx.x"))
        cache = self.s[self.s.cache_read(self._input(stage), "shared", stage)]
        cache.compute_at(host, self._leaf(host))
        cache.bind(
            cache.split(cache.fuse(*cache.op.axis), self.random.choice([2, 3]))[1], te.thread_axis("threadIdx.x")
        )

    def predicate(self, stage):
        stage.set_store_predicate(self._thread().var.equal(self.random.choice([0, 0, 1])))

    def env(self, stage):
        scans = [each for each in self.s.stages if isinstance(each.op, te.ScanOp)]
        self.random.choice(scans or [stage]).env_threads([te.thread_axis((0, 8), "threadIdx.x")])


def divmod_(index, size):
    return index // size, index % size
