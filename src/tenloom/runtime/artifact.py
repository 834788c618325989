"""Compiled code with all that is needed to call it, and the bytes that store it.

The same bytes are a file of the compile cache, and are embedded in every exported library:

    magic | u32 version | u32 header size | u64 code size | SHA-256 of the rest | JSON header | object code
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tenloom.base.errors import FormatError
from tenloom.runtime.c.sources import Sources
from tenloom.runtime.gpu.code import GpuCode
from tenloom.runtime.signature import Fault, Parameter, Signature

# Covers the layout above and the calling convention in `docs/runtime.md`.
FORMAT_VERSION = 4
_MAGIC = b"\x89TENLOOM-KERNELS\n"
_PREAMBLE = struct.Struct("<IIQ32s")


@dataclass(frozen=True)
class Artifact:
    """Object code for one kind of machine."""

    code: bytes
    triple: str
    features: tuple[str, ...]
    source: str  # The optimised LLVM IR.
    signatures: tuple[Signature, ...] = ()
    faults: tuple[Fault, ...] = ()  # A kernel reports one by its position, counted from one.
    device: GpuCode | None = None  # The kernels that the object code launches.
    listings: tuple[tuple[str, str], ...] = ()  # Other code that it holds, as text to read, by the name of its format.
    c: tuple[Sources, ...] = ()  # The C that the object code calls, for each function.

    def with_lines(self, new: Mapping[str, str]) -> Artifact:
        """Return this with faults that name other lines of the user's, each given as `file:line` by the old one."""
        moved = {f"({old})": f"({line})" for old, line in new.items() if line != old}
        if not moved:
            return self
        rewritten = functools.partial(re.compile("|".join(map(re.escape, moved))).sub, lambda found: moved[found[0]])

        def relocated(faults: tuple[Fault, ...]) -> tuple[Fault, ...]:
            return tuple(fault._replace(parts=tuple(map(rewritten, fault.parts))) for fault in faults)

        device = self.device and replace(self.device, faults=relocated(self.device.faults))
        return replace(self, faults=relocated(self.faults), device=device)

    def to_bytes(self) -> bytes:
        """Return the stored form."""
        header: dict[str, object] = {
            "triple": self.triple,
            "features": self.features,
            "source": self.source,
            "functions": [
                {"name": name, "symbol": symbol, "parameters": [parameter._asdict() for parameter in parameters]}
                for name, symbol, parameters in self.signatures
            ],
            "faults": [fault._asdict() for fault in self.faults],
            **({"listings": dict(self.listings)} if self.listings else {}),
        }
        header |= {"c": [each.to_json() for each in self.c]} if self.c else {}
        text = json.dumps({**header, "device": self.device.to_json()} if self.device else header).encode()
        digest = hashlib.sha256(text + self.code).digest()
        return _MAGIC + _PREAMBLE.pack(FORMAT_VERSION, len(text), len(self.code), digest) + text + self.code


def _decoded(text: bytes, code: bytes) -> Artifact:
    header = json.loads(text)
    signatures = tuple(
        Signature(
            function["name"],
            function["symbol"],
            tuple(
                Parameter(
                    each["name"],
                    each["dtype"],
                    None if each["shape"] is None else tuple(each["shape"]),
                    each["is_output"],
                )
                for each in function["parameters"]
            ),
        )
        for function in header["functions"]
    )
    faults = tuple(Fault(fault["kind"], tuple(fault["parts"])) for fault in header["faults"])
    device = GpuCode.from_json(header["device"]) if "device" in header else None
    features, listings = tuple(header["features"]), tuple(header.get("listings", {}).items())
    c = tuple(map(Sources.from_json, header.get("c", ())))
    return Artifact(code, header["triple"], features, header["source"], signatures, faults, device, listings, c)


def find_artifacts(data: bytes, origin: str) -> Iterator[Artifact]:
    """Yield each artifact stored anywhere in some bytes. `origin` names them in errors."""
    position = 0
    while (found := data.find(_MAGIC, position)) >= 0:
        start = found + len(_MAGIC) + _PREAMBLE.size
        preamble = data[found + len(_MAGIC) : start]
        if len(preamble) < _PREAMBLE.size:
            raise FormatError(f"{origin} is cut short. Export it again.")
        version, text_size, code_size, digest = _PREAMBLE.unpack(preamble)
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{origin} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade Tenloom."
            )
        position = start + text_size + code_size
        if version < 1 or position > len(data) or hashlib.sha256(data[start:position]).digest() != digest:
            raise FormatError(f"{origin} is damaged or cut short: its checksum does not match. Export it again.")
        yield _decoded(data[start : start + text_size], data[start + text_size : position])
