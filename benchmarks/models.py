"""What whole models cost: symbolic sizes, compiling, loading and memory. Needs the `networks` extra.

python benchmarks/models.py [symbolic] [compile] [memory] [depth]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from networks import ANY, example_inputs, network_path

import tenloom
from tenloom import relay
from tenloom.cli.measure import race
from tenloom.target.machine import thread_count

_PEAK = "import resource\nprint(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"
_IMAGE = "import numpy\nimage = {'image': numpy.ones((1, 3, 224, 224), 'float32')}"


def _python(program, **environment):
    return float(subprocess.check_output([sys.executable, "-c", program], env={**os.environ, **environment}))


def _timed(setup, work, **environment):
    program = f"import time\n{setup}\nstart = time.perf_counter()\n{work}\nprint(time.perf_counter() - start)"
    return _python(program, **environment)


def _compare_builds(name, batch, length=0):
    inputs = example_inputs(name, length, batch)
    symbolic_build = tenloom.compile(network_path(name, ANY))
    fixed = tenloom.compile(network_path(name, batch), {key: value.shape for key, value in inputs.items()})
    *_, ratio = race(lambda: symbolic_build.run(inputs), lambda: fixed.run(inputs), thread_count(), 9)
    shape = next(iter(inputs.values())).shape
    print(f"{name} at {shape}, the fixed build's time over the symbolic one's: {ratio:.2f}", flush=True)


def symbolic():
    for batch, length in ((1, 7), (1, 128), (1, 384), (8, 128)):
        _compare_builds("minilm", batch, length)
    for name, batch in (("resnet50", 1), ("resnet50", 8), ("mobilenet_v2", 1)):
        _compare_builds(name, batch)


def compiling():
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "cached", "cached"):
            work = f"tenloom.compile({str(network_path('resnet50'))!r})"
            print(f"ResNet-50 compiles {state} in {_timed('import tenloom', work, TENLOOM_CACHE=cache):.2f} s")


def memory():
    source = str(network_path("resnet50"))
    with tempfile.TemporaryDirectory() as folder:
        saved = os.path.join(folder, "resnet50.tlm")
        # A child inherits its parent's peak, so this process stays small.
        subprocess.check_call([sys.executable, "-c", f"import tenloom; tenloom.compile({source!r}).save({saved!r})"])
        loads = [_timed("import tenloom", f"tenloom.load({saved!r})") for _ in range(5)]
        print(
            f"a saved ResNet-50 of {os.path.getsize(saved) / 2**20:.0f} MiB loads in {statistics.median(loads):.2f} s"
        )
        ours = f"import tenloom\nmodel = tenloom.load({saved!r})\nfor _ in range(3): model.run(image)"
        theirs = f"import onnxruntime\nmodel = onnxruntime.InferenceSession({source!r})\n"
        theirs += "for _ in range(3): model.run(None, image)"
        peaks = [_python(f"{_IMAGE}\n{program}\n{_PEAK}") for program in (ours, theirs)]
    print("a process that runs it peaks at {:.0f} MiB, and with ONNX Runtime at {:.0f} MiB".format(*peaks))


def depth():
    random = np.random.default_rng(0)
    for blocks in (1, 50, 500):  # The first compiles the kernels, which the others share.
        data = value = relay.var("data", shape=(1, 32, 14, 14))
        for _ in range(blocks):
            weights = relay.const(random.standard_normal((32, 32, 1, 1), "float32"))
            value = relay.nn.relu(relay.nn.conv2d(relay.nn.avg_pool2d(value, 3, padding=1), weights) + value)
        start = time.perf_counter()
        relay.build(relay.Function([data], value))
        print(f"{4 * blocks} layers compile in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    parts = {"memory": memory, "compile": compiling, "symbolic": symbolic, "depth": depth}
    for part in sys.argv[1:] or parts:
        parts[part]()
