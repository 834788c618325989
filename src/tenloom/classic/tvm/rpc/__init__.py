"""`tvm.rpc`. There is the session of this process, and no server: other machines are reached through Dask."""

import os
from pathlib import Path
from typing import Any, NoReturn

from tenloom.base.errors import ArgumentError, TenloomError
from tenloom.classic import absent, paths
from tenloom.classic.tvm import runtime
from tenloom.classic.tvm.contrib.utils import TempDirectory
from tenloom.runtime.registry import get_global_func

__all__ = ["LocalSession", "RPCSession", "connect", "connect_tracker"]


class LocalSession:
    """This process, with a folder of uploaded files that goes with the session."""

    def __init__(self) -> None:
        self._folder = TempDirectory()

    def _path(self, name: str | os.PathLike[str]) -> Path:
        path = (self._folder / name).resolve()
        if self._folder.path.resolve() not in path.parents:
            raise ArgumentError.here(f"{name} is outside the session's folder", "Give a file's name.")
        return path

    def upload(self, data: Any, target: str | None = None) -> None:
        """Copy a file into the session, by default under its base name, or store bytes as `target`."""
        is_content = isinstance(data, bytes | bytearray)
        if is_content and not target:
            raise ArgumentError.here("bytes need a name to be uploaded as", "Give target=.")
        content = data if is_content else Path(data).read_bytes()
        path = self._path(target or os.path.basename(data))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def download(self, path: str) -> bytearray:
        """Return what an uploaded file holds."""
        return bytearray(self._path(path).read_bytes())

    def remove(self, path: str) -> None:
        """Delete an uploaded file."""
        self._path(path).unlink()

    def listdir(self, path: str = "") -> str:
        """Return the names in a folder of the session, with commas between them."""
        return ",".join(sorted(os.listdir(self._path(path) if path.strip("./") else self._folder.path)))

    def load_module(self, path: str) -> Any:
        """Load an uploaded library, or any other by its absolute path."""
        return runtime.load_module(path if os.path.isabs(path) else self._path(path))

    get_function = staticmethod(get_global_func)
    device = context = staticmethod(runtime.device)
    cpu = staticmethod(runtime.cpu)
    cuda = gpu = staticmethod(runtime.cuda)
    cl = staticmethod(runtime.cl)
    ext_dev = staticmethod(runtime.ext_dev)
    metal = staticmethod(runtime.metal)
    rocm = staticmethod(runtime.rocm)
    vulkan = staticmethod(runtime.vulkan)


RPCSession = LocalSession


def connect(*address: Any, **options: Any) -> NoReturn:
    """Refuse, and say what to use instead."""
    remedies = (
        "To run here, use rpc.LocalSession(). To run elsewhere, copy the exported library there.",
        "To tune on other machines, give RPCRunner the address of a Dask scheduler.",
    )
    raise TenloomError.here("Tenloom does not speak classic TVM's RPC protocol", *remedies)


connect_tracker = request_remote = connect

__getattr__ = absent.attributes(__name__)
paths.add_submodules(__name__, "client")
