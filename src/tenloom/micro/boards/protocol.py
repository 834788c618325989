"""Requests to the harness in firmware/harness.c, over any line of bytes. Each gets one answer.

    magic | u32 kind | u32 port | u32 length | payload | Adler-32 of all but the magic

A model's states are numbered after its ports. Numbers are little-endian, and the magic ends in the protocol's
version. Whatever a board prints between frames, such as a banner, is skipped and kept for error messages.
"""

import enum
import struct
import zlib
from typing import Protocol

from tenloom.micro.boards.errors import BoardError, BoardTimeout
from tenloom.micro.boards.processes import patience, quoted

_MAGIC = b"\x89TL1"
_HEADER = struct.Struct("<3I")
_CHUNK = 1 << 12
_KEPT_CHATTER = 1 << 12
_LONGEST_GREETING = 64
# A board that is still starting may miss a greeting, so it is repeated this often.
_GREETING_SECONDS = 0.5
_CHECK_THE_LINE = "Check the baud rate and the cable, and that nothing else uses the line or translates its newlines."


class Line(Protocol):
    """Bytes to and from a board. A `serial.Serial` with a short `timeout` is one."""

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes, or none if none come within a fraction of a second."""

    def write(self, data: bytes, /) -> int | None:
        """Send some bytes, and return how many were taken. None means all."""

    def close(self) -> None:
        """Let go of the board."""


class Kind(enum.IntEnum):
    """What a frame asks or answers."""

    HELLO = 1
    WRITE = 2
    FILL = 3
    RUN = 4
    READ = 5
    REFUSED = 6
    FAULT = 7
    RESET = 8


class Faulted(Exception):
    """The processor took a fault. The arguments are the PC, the CFSR and the faulting address."""


class Link:
    """A conversation with a harness, in which no answer may take more than `timeout` seconds to begin."""

    def __init__(self, line: Line, timeout: float) -> None:
        self._line, self._timeout = line, timeout
        self._chatter = bytearray()

    def _printed(self) -> list[str]:
        return ["The board printed:", *quoted(bytes(self._chatter))] if self._chatter.strip() else []

    def _send(self, kind: Kind, port: int, payload: bytes) -> None:
        body = _HEADER.pack(kind, port, len(payload)) + payload
        frame, sent = _MAGIC + body + struct.pack("<I", zlib.adler32(body)), 0
        while sent < len(frame):
            chunk = frame[sent : sent + _CHUNK]
            for _ in patience(self._timeout):
                if (taken := self._line.write(chunk)) != 0:
                    sent += taken or len(chunk)
                    break
            else:
                raise BoardTimeout.here(f"the board took no data for {self._timeout:g} s", *self._printed())

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            for _ in patience(self._timeout):
                if part := self._line.read(size - len(data)):
                    data += part
                    break
            else:
                what = f"the board fell silent for {self._timeout:g} s in the middle of an answer"
                raise BoardTimeout.here(what, _CHECK_THE_LINE)
        return bytes(data)

    def _answer(self, asked: Kind, longest: int, seconds: float) -> bytes | None:
        """Return the payload of the answer to the latest request, or None if it is late."""
        for _ in patience(seconds):
            self._chatter += self._line.read(1)
            if not self._chatter.endswith(_MAGIC):
                del self._chatter[:-_KEPT_CHATTER]
                continue
            del self._chatter[-len(_MAGIC) :]
            head = self._read(_HEADER.size)
            kind, _, length = _HEADER.unpack(head)
            rest = self._read(length + 4) if length <= max(longest, _LONGEST_GREETING) else b""
            if rest[-4:] != struct.pack("<I", zlib.adler32(head + rest[:-4])):
                raise BoardError.here("an answer from the board arrived damaged", _CHECK_THE_LINE)
            if kind == Kind.FAULT:
                raise Faulted(*struct.unpack("<3I", rest[:-4]))
            if kind == Kind.REFUSED and asked is not Kind.HELLO:
                raise BoardError.here("a request reached the board damaged", _CHECK_THE_LINE)
            if kind == asked:  # Anything else answers a greeting that was repeated.
                return rest[:-4]
        return None

    def greet(self, seconds: float) -> bytes:
        """Wait for the harness, and return its firmware's identity."""
        for _ in patience(seconds):
            self._send(Kind.HELLO, 0, b"")
            answer = self._answer(Kind.HELLO, 0, min(_GREETING_SECONDS, seconds))
            if answer is not None:
                return answer
        what = f"the board did not answer in {seconds:g} s"
        raise BoardTimeout.here(what, "Check that it was flashed and reset.", _CHECK_THE_LINE, *self._printed())

    def ask(self, kind: Kind, port: int = 0, payload: bytes = b"", *, size: int = 0) -> bytes:
        """Make a request, and return its answer of `size` bytes."""
        self._send(kind, port, payload)
        answer = self._answer(kind, size, self._timeout)
        if answer is not None:
            return answer
        if kind is Kind.RUN:
            remedy = "It hangs, has been reset, or needs a longer timeout."
            raise BoardTimeout.here(f"the board did not finish in {self._timeout:g} s", remedy, *self._printed())
        raise BoardTimeout.here(f"the board did not answer in {self._timeout:g} s", _CHECK_THE_LINE, *self._printed())
