"""Compares `torch.compile` with eager PyTorch."""

import torch


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(
        function, backend="tenloom", dynamic=dynamic, fullgraph=fullgraph, options={"fallback": False, **options}
    )


def agrees(fast, eager, *args, **tolerances):
    torch.testing.assert_close(fast(*args), eager(*args), check_stride=True, **tolerances)


def perceptron(width=7):
    return torch.nn.Sequential(torch.nn.Linear(5, width), torch.nn.Tanh(), torch.nn.Linear(width, 3)).eval()
