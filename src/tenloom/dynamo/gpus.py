"""Regions whose tensors are on a CUDA device. They are read and written in place, on PyTorch's current stream."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tenloom.runtime.device import Device, device, driver_of
from tenloom.runtime.gpu.executor import GpuExecutor
from tenloom.target.target import Target

Shape = tuple[int, ...]


def is_gpu(place: torch.device) -> bool:
    """Tell whether Tenloom would use CUDA for a device's tensors."""
    return bool(place.type == "cuda")


def gpus_among(values: Iterable[Any]) -> list[torch.device]:
    """Return the GPUs that some traced values are on."""
    return list(dict.fromkeys(x.device for x in values if isinstance(x, torch.Tensor) and is_gpu(x.device)))


def _ours(gpu: torch.device) -> Device:
    return device("cuda", gpu.index or 0)


def target_for(gpu: torch.device) -> Target:
    """Describe a GPU, or raise `TargetError` to say why Tenloom cannot use it."""
    dev = _ours(gpu)
    return Target(
        f"cuda -arch=sm_{str(dev.compute_version).replace('.', '')} -multiprocessors={dev.multi_processor_count}"
    )


class GpuCall:
    """As `PreparedCall`. `dtypes` are those of the outputs."""

    def __init__(
        self, executor: GpuExecutor, shapes: Sequence[Shape], gpu: torch.device, dtypes: Sequence[torch.dtype]
    ) -> None:
        self._executor, self._shapes, self._gpu, self._dtypes = executor, shapes, gpu, dtypes
        self._device, self.output_shapes = _ours(gpu), executor.shapes_of(shapes)
        self._known = [at for at, shape in enumerate(self.output_shapes) if shape is not None]

    def __call__(self, addresses: Iterable[int]) -> Sequence[tuple[int, torch.Tensor]]:
        """Queue a run on the inputs and then the outputs of known shapes. Return the others, with their positions."""
        given, count, made = list(addresses), len(self._shapes), list[tuple[int, torch.Tensor]]()
        outputs = dict(zip(self._known, given[count:], strict=True))

        def destination(position: int, shape: Shape) -> int:
            if position not in outputs:
                made.append((position, torch.empty(shape, dtype=self._dtypes[position], device=self._gpu)))
                outputs[position] = made[-1][1].data_ptr()
            return outputs[position]

        with driver_of(self._device).on_stream(torch.cuda.current_stream(self._gpu).cuda_stream):
            self._executor.run_in_place(self._device, list(zip(given[:count], self._shapes, strict=True)), destination)
        return made
