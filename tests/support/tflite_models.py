"""Builds small TFLite models, and runs them with LiteRT's reference kernels."""

import warnings

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ACTIVATIONS = schema.ActivationFunctionType


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


class Builder:
    """A model under construction. A tensor is known by its number."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.graph, self.model = schema.SubGraphT(), schema.ModelT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape, dtype="int8", scale=None, zero=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", [int(size) for size in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None and not dtype.startswith("float"):
            tensor.quantization = schema.QuantizationParametersT()
            scales = np.atleast_1d(scale).astype("float32")
            tensor.quantization.scale, tensor.quantization.quantizedDimension = scales, axis
            tensor.quantization.zeroPoint = np.broadcast_to(zero, scales.shape).astype("int64")
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype="int8", scale=None, zero=0):
        self.graph.inputs.append(self.tensor(shape, dtype, scale, zero))
        return self.graph.inputs[-1]

    def constant(self, values, dtype=None, scale=None, zero=0, axis=0):
        array = np.asarray(values, dtype or getattr(values, "dtype", "int32"))
        number, buffer = self.tensor(array.shape, array.dtype.name, scale, zero, axis), schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), "uint8")
        self.graph.tensors[number].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return number

    def variable(self, shape, dtype="float32", scale=None, zero=0):
        number = self.tensor(shape, dtype, scale, zero)
        self.graph.tensors[number].isVariable = True
        return number

    def sparse(self, array, compressed, blocks=(), scale=None):
        """Store an array in blocks, given as (axis, size). The `compressed` axes leave out what is zero."""
        blocks, outer, shape = dict(blocks), [], []
        for axis, size in enumerate(array.shape):
            outer.append(len(shape))
            shape += [size // blocks[axis], blocks[axis]] if axis in blocks else [size]
        cut = array.reshape(shape).transpose(outer + [outer[axis] + 1 for axis in blocks])
        parts, levels = [cut], []
        for axis, size in enumerate(cut.shape):
            kept = [[at for at in range(size) if axis not in compressed or part[at].any()] for part in parts]
            parts = [part[at] for part, own in zip(parts, kept, strict=True) for at in own]
            levels.append(level := schema.DimensionMetadataT())
            level.denseSize, level.format = size, int(axis in compressed)
            if level.format:
                level.arraySegmentsType, level.arraySegments = 1, schema.Int32VectorT()
                level.arrayIndicesType, level.arrayIndices = 2, schema.Uint16VectorT()
                level.arraySegments.values = np.cumsum([0, *map(len, kept)]).tolist()
                level.arrayIndices.values = [at for own in kept for at in own]
        number = self.constant(np.array(parts, array.dtype), None, scale)
        tensor = self.graph.tensors[number]
        tensor.shape, tensor.sparsity = list(array.shape), schema.SparsityParametersT()
        tensor.sparsity.traversalOrder, tensor.sparsity.blockMap = list(range(cut.ndim)), list(blocks)
        tensor.sparsity.dimMetadata = levels
        return number

    def subgraph(self, body, *like):
        """Add a subgraph whose inputs are like some tensors, and whose outputs `body` returns. Return its number."""
        outer, kinds = self.graph, [(self.shape(x), self.dtype(x), *self.quantization(x)) for x in like]
        self.graph, number = schema.SubGraphT(), len(self.model.subgraphs)
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model.subgraphs.append(self.graph)
        self.graph.outputs = list(body(*(self.input(*kind) for kind in kinds)))
        self.graph = outer
        return number

    def branch(self, condition, if_true, if_false, *operands):
        """Add an IF whose results are like its operands."""
        first, second = (self.subgraph(side, *operands) for side in (if_true, if_false))
        results = [self.like(x) for x in operands]
        return self.op(
            "IF", [condition, *operands], results, "If", then_subgraph_index=first, else_subgraph_index=second
        )

    def loop(self, test, body, *operands):
        first, second = self.subgraph(lambda *xs: [test(*xs)], *operands), self.subgraph(body, *operands)
        results = [self.like(x) for x in operands]
        return self.op("WHILE", operands, results, "While", cond_subgraph_index=first, body_subgraph_index=second)

    def handle(self, name):
        return self.op("VAR_HANDLE", [], self.tensor((), "resource"), "VarHandle", container="", shared_name=name)

    def initialize(self, **values):
        """Add a CALL_ONCE that gives variables their first values."""

        def body():
            for name, value in values.items():
                self.op("ASSIGN_VARIABLE", [self.handle(name), self.constant(value)], [])
            return []

        self.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=self.subgraph(body))

    def shape(self, x):
        return tuple(self.graph.tensors[x].shape)

    def dtype(self, x):
        return next(
            name.lower() for name, code in vars(schema.TensorType).items() if code == self.graph.tensors[x].type
        )

    def quantization(self, x):
        """Return a tensor's scale and zero point."""
        given = self.graph.tensors[x].quantization
        return (None, 0) if given is None else (float(given.scale[0]), int(given.zeroPoint[0]))

    def like(self, x, shape=None, scale=None, zero=None):
        """Declare a tensor with the dtype of another, and by default its shape and quantization."""
        own_scale, own_zero = self.quantization(x)
        shape = self.shape(x) if shape is None else shape
        return self.tensor(shape, self.dtype(x), scale or own_scale, own_zero if zero is None else zero)

    def op(self, kind, inputs, outputs, options="", version=1, **fields):
        """Add an operator, such as "ADD" with the options "Add", and return its outputs."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM), version
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = kind if code.builtinCode == schema.BuiltinOperator.CUSTOM else None
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), list(inputs)
        operator.outputs = outputs if isinstance(outputs, list) else [outputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for name, value in fields.items():
                name = "fusedActivationFunction" if name == "activation" else _camel(name)
                assert hasattr(operator.builtinOptions, name), name
                names = {"fusedActivationFunction": ACTIVATIONS, "padding": schema.Padding}
                setattr(operator.builtinOptions, name, getattr(names[name], value) if name in names else value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def weights(self, x, shape, axis, per_channel=True):
        """Return random weights and a bias that suit an input, and a scale at which few results saturate."""
        dtype, (scale, _), channels = self.dtype(x), self.quantization(x), shape[axis]
        terms = np.prod(shape) / channels
        if dtype == "float32":
            values = self.rng.standard_normal(shape, "float32") / np.float32(terms**0.5)
            return self.constant(values), self.constant(self.rng.standard_normal(channels, "float32")), None
        scales = self.rng.uniform(0.5, 1.5, channels if per_channel and dtype != "uint8" else 1) / (73 * terms**0.5)
        scales, zero = scales.astype("float32"), 121 * (dtype == "uint8")
        values = random_array(self.rng, shape, "uint8") if zero else self.rng.integers(-127, 128, shape, "int8")
        bias = self.rng.integers(-3000, 3000, channels).astype("int64" if dtype == "int16" else "int32")
        kernel = self.constant(values, None, scales, zero, axis)
        return kernel, self.constant(bias, None, scales * np.float32(scale)), scale * self.rng.uniform(1.2, 1.8)

    def result(self, x, shape, scale):
        """Declare a tensor with the dtype of another, at a scale and a random zero point."""
        middle = {"uint8": 128}.get(self.dtype(x), 0)
        return self.like(x, shape, scale, 0 if self.dtype(x) == "int16" else middle + int(self.rng.integers(-30, 30)))

    def _slid(self, x, channels, kernel, stride, padding, dilation=(1, 1)):
        reach = [1, 1] if padding == "SAME" else [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        sizes = [(size - r) // s + 1 for size, r, s in zip(self.shape(x)[1:3], reach, stride, strict=True)]
        return self.shape(x)[0], *sizes, channels

    def conv(
        self, x, channels, kernel=3, stride=1, padding="SAME", activation="NONE", dilation=1, per_channel=True,
        depthwise=False, groups=1,
    ):  # fmt: skip
        kernel, stride, dilation = (np.broadcast_to(each, 2).tolist() for each in (kernel, stride, dilation))
        inputs = self.shape(x)[3]
        shape, axis = ((1, *kernel, channels), 3) if depthwise else ((channels, *kernel, inputs // groups), 0)
        *weights, scale = self.weights(x, shape, axis, per_channel)
        y = self.result(x, self._slid(x, channels, kernel, stride, padding, dilation), scale)
        fields = {"padding": padding, "activation": activation, "stride_h": stride[0], "stride_w": stride[1]}
        fields |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        if depthwise:
            fields["depth_multiplier"] = channels // inputs
            return self.op("DEPTHWISE_CONV_2D", [x, *weights], y, "DepthwiseConv2D", **fields)
        return self.op("CONV_2D", [x, *weights], y, "Conv2D", **fields)

    def depthwise(self, x, multiplier=1, **window):
        return self.conv(x, self.shape(x)[3] * multiplier, depthwise=True, **window)

    def dense(self, x, units, activation="NONE", per_channel=False):
        batch, *sizes = self.shape(x)
        *weights, scale = self.weights(x, (units, int(np.prod(sizes))), 0, per_channel)
        y = self.result(x, (batch, units), scale)
        return self.op("FULLY_CONNECTED", [x, *weights], y, "FullyConnected", activation=activation)

    def add(self, a, b, activation="NONE"):
        scale = self.quantization(a)[0] and self.quantization(a)[0] + 0.6 * self.quantization(b)[0]
        y = self.result(a, np.broadcast_shapes(self.shape(a), self.shape(b)), scale)
        return self.op("ADD", [a, b], y, "Add", activation=activation)

    def pool(self, x, kind="AVERAGE", kernel=2, stride=2, padding="VALID", activation="NONE"):
        kernel, stride = (np.broadcast_to(each, 2).tolist() for each in (kernel, stride))
        y = self.like(x, self._slid(x, self.shape(x)[3], kernel, stride, padding))
        fields = {"filter_height": kernel[0], "filter_width": kernel[1], "stride_h": stride[0], "stride_w": stride[1]}
        return self.op(f"{kind}_POOL_2D", [x], y, "Pool2D", padding=padding, activation=activation, **fields)

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, self.constant(shape)], self.like(x, shape))

    def softmax(self, x, beta=1.0):
        scale, zero = {"int8": (2**-8, -128), "int16": (2**-15, 0)}.get(self.dtype(x), (2**-8, 0))
        return self.op("SOFTMAX", [x], self.like(x, None, scale, zero), "Softmax", beta=beta)

    def finish(self, *outputs):
        """Return the bytes of the file."""
        self.graph.outputs, builder = list(outputs), flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def random_array(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


class Reference:
    """A model in LiteRT's interpreter, with the reference kernels."""

    def __init__(self, content):
        self._detects = b"TFLite_Detection_PostProcess" in content  # It leaves the rows after the last unwritten.
        with warnings.catch_warnings(action="ignore"):
            resolver = OpResolverType.BUILTIN_REF
            self.interpreter = Interpreter(
                model_content=content,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=self._detects,
            )
        self.interpreter.allocate_tensors()
        self.inputs = self.interpreter.get_input_details()

    def random_inputs(self, seed=0):
        rng = np.random.default_rng(seed)
        return {each["name"]: random_array(rng, each["shape"], each["dtype"]) for each in self.inputs}

    def run(self, inputs):
        for each in self.inputs:
            self.interpreter.set_tensor(each["index"], inputs[each["name"]])
        for each in self.interpreter.get_output_details() if self._detects else ():
            self.interpreter.tensor(each["index"])().fill(0)
        self.interpreter.invoke()
        return [
            self.interpreter.get_tensor(each["index"]) if all(each["shape"]) else np.empty(each["shape"], each["dtype"])
            for each in self.interpreter.get_output_details()
        ]


def small_resnet(dtype="int8", seed=0):
    """Return a network with the operators of MLPerf Tiny's image classifier, at awkward sizes."""
    model = Builder(seed)
    x = model.conv(
        model.input((1, 11, 9, 3), dtype, 0.02, {"int8": -7, "uint8": 99}.get(dtype, 0)), 8, activation="RELU"
    )
    x = model.add(model.conv(x, 13, stride=2), model.conv(x, 13, kernel=1, stride=2), "RELU")
    x = model.reshape(model.pool(x, kernel=(3, 5), stride=3), (1, 26))
    return model.finish(model.softmax(model.dense(x, 10)))


def small_keyword_spotter(dtype="int8", seed=0):
    """Return a network of depthwise and pointwise convolutions, which gives its logits."""
    model = Builder(seed)
    x = model.input((1, 17, 10, 1), dtype, 0.05, {"int8": 83, "uint8": 99}.get(dtype, 0))
    x = model.conv(x, 12, (5, 4), 2, activation="RELU")
    x = model.conv(model.depthwise(x, activation="RELU"), 7, 1, activation="RELU6")
    return model.finish(model.dense(model.pool(x, "MAX", 3, 2, "SAME"), 5))


def small_mobilenet(dtype="int8", seed=0):
    """Return an inverted residual block with squeeze and excitation. It takes floats, and gives floats and a class."""
    model = Builder(seed)
    image, middle = model.input((1, 12, 13, 3), "float32"), 128 * (dtype == "uint8")
    x = model.op("QUANTIZE", [image], model.tensor(model.shape(image), dtype, 0.02, middle + 3))
    padded = model.op("PAD", [x, model.constant([[0, 0], [0, 1], [1, 1], [0, 0]])], model.like(x, (1, 13, 15, 3)))
    stem = model.conv(padded, 8, stride=2, padding="VALID")
    stem = model.op("HARD_SWISH", [stem], model.result(stem, None, 0.017))
    x = model.depthwise(model.conv(stem, 24, 1, activation="RELU6"), kernel=5)
    gate = model.op(
        "MEAN", [x, model.constant([1, 2])], model.result(x, (1, 1, 1, 24), 0.02), "Reducer", keep_dims=True
    )
    gate = model.conv(model.conv(gate, 8, 1, activation="RELU"), 24, 1)
    gate = model.op("LOGISTIC", [gate], model.like(gate, None, 2**-8, middle - 128))
    x = model.add(stem, model.conv(model.op("MUL", [x, gate], model.like(x), "Mul"), 8, 1))
    scores = model.softmax(model.dense(model.pool(x, kernel=3, stride=3), 21, per_channel=True))
    best = model.op("ARG_MAX", [scores, model.constant(1)], model.tensor((1,), "int32"), "ArgMax", output_type=2)
    return model.finish(model.op("DEQUANTIZE", [scores], model.tensor((1, 21), "float32")), best)
