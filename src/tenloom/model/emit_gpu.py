"""Writes a host program for a GPU.

Sizes, requirements, branches and loops are the CPU's code, exactly as for a CPU. Whatever touches a tensor becomes one
of the requests that `runtime.gpu.requests` describes.
"""

from __future__ import annotations

from tenloom.codegen.llvm.builder import Unit
from tenloom.codegen.llvm.polling import poll
from tenloom.codegen.llvm.scope import failing
from tenloom.model import host
from tenloom.model.emit_llvm import Run
from tenloom.model.host import Element, Statement, Storage
from tenloom.model.linking import Linked, Tensor
from tenloom.model.memory import Policy
from tenloom.runtime.gpu.requests import SERVER, Request
from tenloom.runtime.signature import Fault

# OpenCL starts a buffer inside another only at a multiple of the device's own figure, which is at most this.
POLICY = Policy(lambda dtype: 512, effort=20_000)

# No request but a launch has more.
_FEW_WORDS = 8


class DeviceRun(Run):
    """`run`, for tensors that the CPU cannot touch."""

    def __init__(self, unit: Unit, linked: Linked) -> None:
        self._words: dict[int, str] = {}
        super().__init__(unit, linked)

    def _request(self, kind: Request, *values: str) -> str:
        """Make a request, and return its answer."""
        builder, room = self.builder, max(_FEW_WORDS, 1 << len(values).bit_length())
        if room not in self._words:
            self._words[room] = builder.alloca(f"[{room} x i64]", "request")
        words = [
            builder.value(f"getelementptr i64, ptr {self._words[room]}, i64 {at}") for at in range(len(values) + 1)
        ]
        for word, value in zip(words, (kind.value, *values), strict=True):
            builder.do(f"store i64 {value}, ptr {word}")
        server = builder.value(f"load ptr, ptr {self.word(self.tables[False], SERVER)}")
        builder.do(f"call void {server}(ptr {words[0]}, i64 {len(words)})")
        status = builder.value(f"load i64, ptr {words[0]}")
        with failing(builder, self.scope, builder.value(f"icmp ne i64 {status}, {Request.DONE.value}")):
            pass  # The runtime knows why.
        return builder.value(f"load i64, ptr {words[1]}")

    def _place(self, storage: Storage, weight_offset: int | None = None) -> str:
        return self.builder.value(f"ptrtoint ptr {self._address(storage, weight_offset)} to i64")

    def _lap(self, slot: int, operations: str = "0", traffic: str = "0") -> None:
        """The runtime times each launch by the device's clock."""

    def _element(self, element: Element, kind: str) -> str:
        size = int(kind.removeprefix("i")) // 8
        address = self.builder.value(f"add i64 {self._place(element.value.storage)}, {element.position * size}")
        answer = self._request(Request.READ, address, str(size))
        return answer if kind == "i64" else self.builder.value(f"trunc i64 {answer} to {kind}")

    def emit(self, statement: Statement) -> None:
        match statement:
            case host.Overwrite(target, positions, rows, count, size, journal):
                places = map(self._place, (target, journal, positions, rows))
                self._request(Request.OVERWRITE, *places, self.index(count), self.index(size))
            case host.RollBack():
                self._request(Request.ROLL_BACK, *map(self._place, statement))
            case host.Clear(target):
                self._request(Request.CLEAR, self._place(target), self.index(target.type._bytes()))
            case _:
                super().emit(statement)

    def _reserve(self, statement: host.Reserve) -> None:
        (is_state, position), size = statement.region, self.index(statement.size)
        done = self._request(Request.RESERVE, str(int(is_state)), str(position), size, self.index(statement.kept))
        with failing(self.builder, self.scope, self.builder.value(f"icmp eq i64 {done}, 0")) as report:
            what = f"the GPU has no memory for {statement.owner}, which needs "
            report(Fault("memory", (what, " bytes")), size, 0)

    def _copy(self, copy: host.Copy) -> None:
        to, size = (
            self.builder.value(f"add i64 {self._place(copy.target)}, {self.index(copy.offset)}"),
            self.index(copy.size),
        )
        rows, stride = self.index(copy.rows), self.index(copy.stride)
        self._request(Request.COPY, to, self._place(copy.source), size, rows, stride, size)

    def _call(self, call: host.Call) -> None:
        poll(self.builder, self.scope)
        words = [str(call.layer), self.index(self._linked.operations(call)), self.index(self._linked.traffic(call))]
        for each in self._linked.arguments(call):
            if isinstance(each, Tensor):
                words += self._place(each.storage, each.weight_offset), *map(self.index, each.shape)
            else:
                words.append(self.index(each))
        self._request(Request.LAUNCH, *words)
