"""Models that are programs: speech synthesis, detection, long loops, and the memory that large models take.

    python benchmarks/programs.py [piper] [kokoro] [detr] [yolo] [scaling] [memory]

Needs the `networks` extra. Each model is built once, saved and loaded, and compared with ONNX Runtime at three sizes.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from networks import FOLDER

import tenloom

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"


def downloaded(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def exported(name, make, dynamo=False):
    """Return the path of what `make` gives: a module, its example inputs by name, and their symbolic axes."""
    import torch

    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        torch.manual_seed(0)
        module, examples, axes = make()
        FOLDER.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            options = {"input_names": list(examples), "dynamo": dynamo, "external_data": False, "verbose": False}
            options |= (
                {"dynamic_shapes": list(axes.values())} if dynamo else {"dynamic_axes": axes, "opset_version": 17}
            )
            torch.onnx.export(module.eval(), tuple(examples.values()), path.with_suffix(".part"), **options)
        path.with_suffix(".part").replace(path)
    return path


def peer(source):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        source.SerializeToString() if isinstance(source, onnx.ModelProto) else source, options
    )


def timed(run):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        outputs = run()
        times.append(time.perf_counter() - start)
    return outputs, min(times)


def compare(title, source, each_inputs):
    start = time.perf_counter()
    compiled = tenloom.compile(source)
    print(f"{title}: compiled in {time.perf_counter() - start:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder, "model.tlm"))
        model, session = tenloom.load(Path(folder, "model.tlm")), peer(source)
    for inputs in each_inputs:
        ours, our_time = timed(lambda inputs=inputs: model.run(inputs))
        theirs, their_time = timed(lambda inputs=inputs: session.run(None, inputs))
        assert [x.shape for x in ours] == [x.shape for x in theirs], "the shapes differ"
        errors = [np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-30) for a, b in zip(ours, theirs, strict=True)]
        described = ", ".join(f"{list(x.shape)} {error:.0e}" for x, error in zip(ours, errors, strict=True))
        print(f"  {described}; {our_time * 1e3:.1f} ms, and ONNX Runtime {their_time * 1e3:.1f} ms")


def tokens(count):
    return np.random.default_rng(count).integers(1, 120, (1, count))


def piper():
    silent = np.float32([0, 1, 0])
    inputs = [{"input": tokens(n), "input_lengths": np.array([n]), "scales": silent} for n in (11, 40, 101)]
    compare("Piper", downloaded(*PIPER), inputs)


def kokoro():
    """Its phases are those of rounding noise wherever it is silent, so its two halves are compared apart."""
    model, stage = onnx.load(downloaded(*KOKORO)), "/decoder/decoder/generator/"
    style = np.random.default_rng(0).standard_normal((1, 256), "float32") / 10
    inputs = [{"input_ids": tokens(n), "style": style, "speed": np.float32([1])} for n in (5, 11, 40)]
    names = "/encoder/F0_proj/Conv_output_0", f"{stage}LeakyRelu_output_0", f"{stage}Where_1_output_0"
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    compare("Kokoro: waveform, pitch, features, phase", model, inputs)
    session = peer(model)
    inputs = [each | {names[-1]: session.run([names[-1]], each)[0]} for each in inputs]
    del model.graph.output[1:]
    model.graph.node.remove(next(node for node in model.graph.node if names[-1] in node.output))
    model.graph.input.append(onnx.helper.make_tensor_value_info(names[-1], onnx.TensorProto.FLOAT, [1, 11, "frames"]))
    compare("Kokoro, given ONNX Runtime's phase", model, inputs)


def images(*sizes):
    return [
        {"image": np.random.default_rng(size).standard_normal((size[0], 3, *size[1:]), "float32")} for size in sizes
    ]


IMAGE_AXES = {"image": {0: "batch", 2: "height", 3: "width"}}


def detr_path():
    def make():
        import torch
        import transformers

        backbone = transformers.ResNetConfig(out_features=["stage4"])
        network = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone))

        class Detector(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.network = network

            def forward(self, image):
                result = self.network(image)
                return result.logits, result.pred_boxes

        return Detector(), {"image": torch.randn(1, 3, 224, 256)}, IMAGE_AXES

    return exported("detr", make)


def detr():
    compare("DETR", detr_path(), images((1, 224, 256), (2, 131, 97), (1, 480, 640)))


def yolo_path():
    def make():
        import torch

        class Suppress(torch.autograd.Function):
            @staticmethod
            def forward(context, boxes, scores):
                return torch.zeros(1, 3, dtype=torch.int64)

            @staticmethod
            def symbolic(graph, boxes, scores):
                limits = (graph.op("Constant", value_t=torch.tensor([x])) for x in (100, 0.45, 0.6))
                return graph.op("NonMaxSuppression", boxes, scores, *limits, center_point_box_i=1)

        class Detector(torch.nn.Module):
            def __init__(self):
                super().__init__()
                widths = 3, 16, 32, 64, 128, 256
                pairs = itertools.pairwise(widths)
                self.stages = torch.nn.ModuleList(torch.nn.Conv2d(a, b, 3, 2, 1) for a, b in pairs)
                self.heads = torch.nn.ModuleList(torch.nn.Conv2d(width, 4 + 20, 1) for width in widths[-3:])
                for layer in (*self.stages, *self.heads):
                    torch.nn.init.kaiming_normal_(layer.weight)

            def forward(self, x):
                boxes, scores = [], []
                for number, stage in enumerate(self.stages):
                    x = torch.nn.functional.silu(stage(x))
                    if number >= 2:
                        y = self.heads[number - 2](x).sigmoid()
                        rows, columns = torch.meshgrid(*map(torch.arange, y.shape[2:]), indexing="ij")
                        centers = y[:, :2] + torch.stack([columns, rows])
                        boxes.append(torch.cat([centers, y[:, 2:4] * 8], 1).flatten(2) * 2 ** (number + 1))
                        scores.append(y[:, 4:].flatten(2) ** 3)
                boxes, scores = torch.cat(boxes, 2).transpose(1, 2), torch.cat(scores, 2)
                image, kind, box = Suppress.apply(boxes, scores).unbind(1)
                return torch.cat([boxes[image, box], scores[image, kind, box][:, None], kind[:, None].float()], 1)

        return Detector(), {"image": torch.randn(1, 3, 256, 256)}, IMAGE_AXES

    return exported("yolo", make)


def yolo():
    compare("A detector with suppression", yolo_path(), images((1, 256, 256), (2, 131, 97), (1, 640, 640)))


def scaling():
    def split(count):
        outputs = ", ".join(f"y{at}" for at in range(count))
        return f"g (float[8, {count * 4}] x) => ({outputs}) {{ {outputs} = Split <axis=1, num_outputs={count}> (x) }}"

    def scan(count):
        return f"""g (float[16] h, float[{count}, 16] x, float[16, 16] w) => (last, y) {{
            last, y = Scan <num_scan_inputs=1, body = b (float[16] s, float[16] e) => (float[16] t, float[16] o) {{
            p = MatMul(s, w)  q = Add(p, e)  t = Tanh(q)  o = Identity(t) }}> (h, x) }}"""

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENLOOM_CACHE"] = folder
        for make, count in ((split, 2), (split, 500), (split, 1000), (split, 2000), (scan, 400), (scan, 4000)):
            model, start = (
                onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {make(count)}'),
                time.perf_counter(),
            )
            tenloom.compile(model)
            print(f"{make.__name__} of {count}: compiled in {time.perf_counter() - start:.2f} s")
        del os.environ["TENLOOM_CACHE"]


COMPILE = """import sys, tenloom
tenloom.compile(sys.argv[1]).save(sys.argv[2])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
MAP = """import sys, numpy as np, tenloom
model = tenloom.load(sys.argv[1], mmap=True)
model.run({"ids": np.ones((1, 8), "int64")})
print(flush=True)
input()
print(sum(int(line.split()[1]) for line in open("/proc/self/smaps_rollup") if line.startswith("Private")), flush=True)
input()"""


def memory():
    def make():
        import torch
        import transformers

        class Logits(torch.nn.Module):
            def __init__(self):
                super().__init__()
                config = transformers.GPT2Config(use_cache=False, tie_word_embeddings=False)
                self.network = transformers.GPT2LMHeadModel(config)

            def forward(self, ids):
                causal = torch.ones(ids.shape[1], ids.shape[1]).triu(1)[None, None] * -1e9
                return self.network(ids, attention_mask=causal).logits

        return Logits(), {"ids": torch.ones(2, 8, dtype=torch.int64)}, {"ids": {0: "batch", 1: "length"}}

    path = exported("gpt2", make)
    with tempfile.TemporaryDirectory() as folder:
        saved, environment = Path(folder, "gpt2.tlm"), {**os.environ, "TENLOOM_CACHE": folder}
        peak = int(subprocess.check_output([sys.executable, "-c", COMPILE, path, saved], env=environment))
        print(f"GPT-2, a file of {path.stat().st_size / 1e6:.0f} MB: compiling peaks at {peak * 1.024e-3:.0f} MB")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        children = [subprocess.Popen([sys.executable, "-c", MAP, saved], **pipes) for _ in range(4)]
        for child in children:
            child.stdout.readline()
        private = [child.stdin.write("\n") and int(child.stdout.readline()) * 1.024e-3 for child in children]
        for child in children:
            child.communicate("\n")
        print("Four processes that map it have, in private MB:", ", ".join(f"{each:.0f}" for each in private))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["piper", "kokoro", "detr", "yolo", "scaling", "memory"]:
        globals()[name]()
