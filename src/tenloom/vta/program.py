"""A program, and its listing: the one text in which it is printed, stored and edited. docs/vta.md describes it."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from tenloom.base import dtypes
from tenloom.base.errors import FormatError, TargetError, explain
from tenloom.vta import isa
from tenloom.vta.environment import Environment
from tenloom.vta.isa import DramTensor, Instruction, Operation, Uop

VERSION = 1
_HEAD = ".vta"
_OPERATIONS: dict[str, Any] = {
    kind.__name__.upper(): kind for kind in (isa.Load, isa.Store, isa.Gemm, isa.Alu, isa.Nop, isa.Finish)
}
_FIELDS = {kind: {field.name: field for field in dataclasses.fields(kind)} for kind in _OPERATIONS.values()}
_NUMBER = re.compile(r"-?[0-9]{1,12}")


def _written(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def operation_text(operation: Operation) -> str:
    """Return an operation as a listing has it. What decides its meaning comes first, and defaults are left out."""
    values = {name: getattr(operation, name) for name in _FIELDS[type(operation)]}
    words = [type(operation).__name__.upper(), values.pop("buffer", ""), values.pop("op", "")]
    words.append("reset" if values.pop("reset", False) else "")
    fields = _FIELDS[type(operation)]
    words += [f"{name}={_written(value)}" for name, value in values.items() if value != fields[name].default]
    return " ".join(filter(None, words))


def instruction_text(instruction: Instruction) -> str:
    """Return an instruction's line."""
    tokens = [f"{name}={_written(units)}" for name in ("pop", "push") if (units := getattr(instruction, name))]
    comment = [f" ; {instruction.stage}"] if instruction.stage else []
    return " ".join([operation_text(instruction.operation), *tokens, *comment])


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r:.40} is not a number")
    return int(text)


def _value(field: dataclasses.Field[Any], text: str) -> Any:
    if field.type == "str":
        return text
    if not isinstance(field.default, tuple):
        return _number(text)
    values = tuple(map(_number, text.split(",")))
    if len(values) != len(field.default):
        raise ValueError(f"{field.name} takes {len(field.default)} numbers")
    return values


def _instruction(mnemonic: str, words: list[str], stage: str) -> Instruction:
    if mnemonic not in _OPERATIONS:
        raise ValueError(f"there is no instruction {mnemonic!r:.40}. There are: {', '.join(_OPERATIONS)}")
    kind, values, tokens = _OPERATIONS[mnemonic], dict[str, Any](), dict[str, tuple[str, ...]]()
    if kind in (isa.Load, isa.Alu) and words:
        values["buffer" if kind is isa.Load else "op"] = words.pop(0)
    elif kind is isa.Gemm:
        values["reset"] = words[:1] == ["reset"]
        words = words[values["reset"] :]
    for word in words:
        name, _, text = word.partition("=")
        if name in values or name in tokens or name not in (*_FIELDS[kind], "pop", "push"):
            raise ValueError(f"{word!r:.40} is not a field of {mnemonic}, or is given twice")
        if name in _FIELDS[kind]:
            values[name] = _value(_FIELDS[kind][name], text)
        else:
            tokens[name] = tuple(text.split(","))
    for name, field in _FIELDS[kind].items():
        if name not in values and field.default is dataclasses.MISSING:
            raise ValueError(f"{mnemonic} needs {name}")
    return Instruction(kind(**values), stage, **tokens)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An instruction stream for one design, with its tensors and its table of micro-ops. Printing gives its listing."""

    env: Environment
    tensors: tuple[DramTensor, ...]
    uops: tuple[Uop, ...]
    instructions: tuple[Instruction, ...]

    def __repr__(self) -> str:
        lines = [f"{_HEAD} {VERSION}", " ".join([".machine", *(f"{k}={v}" for k, v in self.env._design.items())])]
        lines += [f".tensor {name} {dtype} {size}" for name, dtype, size in self.tensors]
        lines += [f".uop {dst} {src} {wgt}" for dst, src, wgt in self.uops]
        return "\n".join([*lines, *map(instruction_text, self.instructions), ""])

    @staticmethod
    def parse(text: str) -> Program:
        """Read a listing."""
        lines = [(number, *line.partition(";")[::2]) for number, line in enumerate(text.splitlines(), 1)]
        lines = [line for line in lines if line[1].strip()]
        if not lines or lines[0][1].split() != [_HEAD, str(VERSION)]:
            raise FormatError(f"this is not a VTA listing that this release reads, which begins with {_HEAD} {VERSION}")
        env, tensors, uops, instructions = Environment(), list[DramTensor](), list[Uop](), list[Instruction]()
        for number, code, comment in lines[1:]:
            try:
                match code.split():
                    case [".machine", *settings]:
                        env = Environment({key: _number(v) for key, _, v in (each.partition("=") for each in settings)})
                    case [".tensor", name, dtype, size]:
                        if (
                            name in (isa.UOPS, *(each.name for each in tensors))
                            or dtype not in dtypes.BITS
                            or "-" in size
                        ):
                            raise ValueError("a tensor needs a name of its own, a dtype and a number of elements")
                        tensors.append(DramTensor(name, dtype, _number(size)))
                    case [".uop", dst, src, wgt]:
                        uops.append((_number(dst), _number(src), _number(wgt)))
                    case [mnemonic, *words]:
                        instructions.append(_instruction(mnemonic, words, comment.strip()))
            except (ValueError, TargetError) as error:
                raise FormatError(explain(f"cannot read line {number} of the VTA listing", "", str(error))) from None
        return Program(env, tuple(tensors), tuple(uops), tuple(instructions))

    def _cite(self, position: int) -> str:
        return f"instruction {position}: {instruction_text(self.instructions[position])}"


def programs_in(listing: str) -> list[Program]:
    """Read listings that follow one another."""
    return [Program.parse(part) for part in re.split(rf"(?m)^(?={re.escape(_HEAD)} )", listing) if part.strip()]
