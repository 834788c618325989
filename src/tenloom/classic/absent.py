"""The parts of classic TVM that Tenloom lacks by design.

Programs import them at the top and often never use them. So each imports, as in a classic build without that part,
and using it raises an error that says what to use instead.
"""

import functools
import importlib
import importlib.abc
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from tenloom.base.errors import TenloomError
from tenloom.target.target import register_kind

_HOME = "tenloom.classic.tvm."

_GENERATED = "Every kernel is generated, and no vendor library is called. Use the operators of topi or relay."
_BACK_ENDS = "The targets are llvm, c, cuda and opencl, and VTA."
_AUTOMATIC = "Use the plain operator of topi or topi.nn, and any schedule_* of the target, which is automatic."
_LOWERING = "Use tvm.lower, which checks a function and runs every pass, or write a prim_func_pass."
_CONVERT = "Convert the model to ONNX, and use from_onnx."
_REMOTE = "To run elsewhere, copy an exported library there. To tune there, give RPCRunner a Dask scheduler's address."
_TENSOR_CORES = "Use the WMMA intrinsics, the dot products, or an automatic schedule."
_OWN_SEARCH = "The search is Tenloom's own. Give tune_tir a ScheduleFn, or use the tuners of docs/classic-tuning.md."
_ONE_TARGET = "A model is built whole, for one target. To add hardware, see docs/accelerators.md."
_PLANNED = "Memory is planned automatically, in one arena."
_PYTHON = "Tenloom is pure Python, with no C API or object system. Use Python's own classes and functions."
_PROFILE = "Use debug_executor or profiler_vm, which time each kernel."
_OWN_PASS = "A build runs every optimization that applies. For a rewrite of your own, use relay.dataflow_pattern."
_FIRST_ORDER = "A graph has tensors, tuples and If, with no recursion, references or data types. Loop with te.scan."

# Each remedy, with the modules that it is for. Whatever is inside such a module is absent too.
MODULES = {
    _GENERATED: (
        "contrib.cublas contrib.cublaslt contrib.cudnn contrib.cutlass contrib.dnnl contrib.hipblas contrib.miopen "
        "contrib.mkl contrib.mkldnn contrib.mps contrib.nnpack contrib.rocblas contrib.thrust relay.op.contrib"
    ),
    _BACK_ENDS: (
        "contrib.emcc contrib.ethosu contrib.hexagon contrib.msc contrib.rocm contrib.sdaccel contrib.spirv "
        "contrib.target contrib.tvmjs contrib.uma contrib.xcode relay.backend.contrib relay.testing.byoc "
        "target.datatype"
    ),
    "Use contrib.graph_executor.": (
        "contrib.coreml_runtime contrib.cuda_graph contrib.pipeline_executor contrib.pipeline_executor_build "
        "contrib.tflite_runtime"
    ),
    _CONVERT: (
        "contrib.mxnet relay.frontend.caffe relay.frontend.caffe2 relay.frontend.darknet relay.frontend.keras "
        "relay.frontend.mxnet relay.frontend.oneflow relay.frontend.paddlepaddle relay.frontend.tensorflow* "
        "relay.testing.darknet relay.testing.tf relay.testing.yolo_detection"
    ),
    _REMOTE: "exec rpc.base rpc.proxy rpc.server rpc.tracker",
    _AUTOMATIC: "relay.op.strategy",
    'Use torch.compile(model, backend="tenloom").': "contrib.torch",
    _FIRST_ORDER: (
        "ir.adt relay.adt relay.backend.interpreter relay.loops relay.prelude relay.testing.nat "
        "relay.testing.py_converter"
    ),
    "Use tenloom.compile(model, max_error=...), or relay.qnn.": "relay.quantize",
    _OWN_PASS: (
        "relay.analysis.feature relay.analysis.sparse_* relay.data_dep_optimization relay.qnn.op.canonicalizations "
        "relay.qnn.op.legalizations relay.transform.fake_quantization_to_integer relay.transform.infer_layout_utils "
        "relay.transform.mixed_precision"
    ),
    _PYTHON: "_ffi.libinfo runtime._ffi_api target._ffi_api contrib.popen_pool topi.cpp",
    _PLANNED: "ir.memory_pools relay.op.memory relay.op.vm relay.transform.memory_plan",
    "Use tenloom.view, or print the graph.": "contrib.relay_viz",
    "Use another network of relay.testing, or import one from ONNX.": "relay.testing.resnet_3d",
    "Use relay.": "relax",
    _LOWERING: "tir.usmp",
    _OWN_SEARCH: (
        "auto_scheduler.feature autotvm.database autotvm.feature meta_schedule.arg_info meta_schedule.cost_model "
        "meta_schedule.feature_extractor meta_schedule.measure_callback meta_schedule.mutator meta_schedule.postproc "
        "meta_schedule.schedule meta_schedule.schedule_rule meta_schedule.search_strategy meta_schedule.task_scheduler "
        "meta_schedule.testing meta_schedule.trace_apply meta_schedule.utils"
    ),
    "Call script() or show(), which print plain text.": "script.highlight script.printer",
    _TENSOR_CORES: "testing.tir",
    "Use script, or te.extern.": "script.ir_builder te.hybrid",
    "Use tenloom.auto_schedule.": "dlight",
    "Use the tenloom command.": "driver.tvmc",
}

# Each remedy, with the names that it is for, in modules that are otherwise there.
NAMES = {
    _AUTOMATIC: (
        "relay.op.nn.contrib_*_weight_transform topi.nn.*Workload topi.nn.*_alter_layout topi.nn.*_infer_layout "
        "topi.nn.*_legalize topi.nn.*_weight_transform topi.nn._get_workload"
    ),
    _TENSOR_CORES: (
        "tir.tensor_intrin.cuda.LDMATRIX_* tir.tensor_intrin.cuda.MMA_* tir.tensor_intrin.cuda.WMMA_*_8x8x32_* "
        "tir.tensor_intrin.cuda.get_mma_* tir.tensor_intrin.cuda.get_ldmatrix_* tir.tensor_intrin.arm_cpu.ARM_SME_* "
        "tir.tensor_intrin.rocm.ROCM_MFMA_* *tir.ptx_* *tir.mma_* tir.op.ptx_* *tir.tvm_bmma_sync"
    ),
    "No knob changes a layout, so DPTuner is exact on any graph. Use that.": "autotvm.graph_tuner.PBQPTuner",
    _BACK_ENDS: "target.hexagon",
    'Use target.micro with the chip, or Target("c -mcpu=cortex-m4").': "target.stm32",
    _LOWERING: (
        "tir.transform.[A-Z]* tir.analysis.[a-zA-Z]* te.schedule.ScheduleOps te.schedule.SchedulePostProcToPrimFunc "
        "te.schedule.Scan* te.schedule.Create* te.schedule.PostDFSOrder te.schedule.VerifyCompactBuffer"
    ),
    "Only lowered code of classic TVM has this. Write buffers, loops and calls, and tvm.build does the rest.": (
        "*tir.*_lowered *tir.TVMBackend* *tir.*_profile_intrinsic *tir.anylist_* *tir.isnullptr *tir.lookup_param "
        "*tir.tvm_check_return *tir.tvm_stack_* *tir.tvm_struct_* *tir.tvm_throw_last_error *tir.tvm_tuple "
        "script.tir.realize script.tir.call_kernel tir.*AllocateConst tir.*AttrStmt tir.*DeclBuffer tir.*ProducerStore "
        "tir.*BufferRealize tir.*ProducerRealize script.tir.preflattened_buffer"
    ),
    "Bind a reduction loop to threadIdx, and lowering combines the threads' values.": (
        "*tir.tvm_thread_allreduce *tir.tvm_warp_* script.tir.comm_reducer"
    ),
    "Use the steps of a tir.Schedule, which check what they need.": (
        "tir.schedule.analysis.get_* tir.schedule.analysis.suggest_index_map tir.schedule.analysis.*Info "
        "tir.schedule.transform.normalize_prim_func tir.schedule.state.CachedFlags"
    ),
    "Use Analyzer: simplify, can_prove, const_int_bound or int_set.": (
        "arith.deduce_bound arith.detect_* arith.estimate_* arith.solve_* arith.*iter* arith.Iter* "
        "arith.subspace_divide"
    ),
    "Write the condition with if_then_else, or build one function for each case.": "te*.SpecializedCondition",
    "Call a registered function with call_packed, in te.extern or in script.": "te.trace tir.trace",
    _OWN_SEARCH: (
        "meta_schedule.[A-Z]* meta_schedule.*.Py* meta_schedule.*.*Union* meta_schedule.database.ScheduleFnDatabase "
        "meta_schedule.*.*Input meta_schedule.*.*Result meta_schedule.derived_object meta_schedule.tune_tasks "
        "meta_schedule.relay_integration.extracted_tasks_to_tune_contexts auto_scheduler.ApplyHistoryBestOrSample "
        "autotvm.tuner.DropletTuner autotvm.apply_fixed_config auto_scheduler.DispatchContext "
        "auto_scheduler.rewrite_* auto_scheduler.remove_index_check auto_scheduler.get_shape_from_rewritten_layout "
        "auto_scheduler.register_task_input_check_func"
    ),
    "NVRTC compiles, so no CUDA toolkit is needed.": "contrib.nvcc.find_* contrib.nvcc.get_cuda_version",
    _CONVERT: "relay.frontend.from_*",
    _FIRST_ORDER: (
        "ir.*TypeVar ir.Constructor ir.TypeCall ir.TypeData relay.Clause relay.Constructor relay.GlobalTypeVar "
        "relay.Match relay.Pattern* relay.Prelude relay.Ref* relay.TypeCall relay.TypeData relay.TypeVar "
        "relay.analysis.CallGraph relay.analysis.Feature relay.analysis.check_kind relay.analysis.detect_feature "
        "relay.analysis.unmatched_cases relay.expr.Ref* relay.testing.*_nat_* relay.testing.Prelude "
        "relay.testing.run_as_python relay.testing.to_python relay.transform.*_cps relay.transform.Defunctionalization "
        "relay.transform.EtaExpand relay.transform.LazyGradientInit relay.transform.ToANormalForm* "
        "relay.transform.ToCPS relay.ty.*Var relay.ty.Ref*"
    ),
    _ONE_TARGET: (
        "relay.analysis.AnnotatedRegionSet relay.op.annotation.compiler_* relay.transform.AnnotateTarget "
        "relay.transform.CollagePartition relay.transform.MergeCompilerRegions relay.transform.PartitionGraph "
        "relay.transform.PlanDevices target.VirtualDevice target.make_compilation_config"
    ),
    _REMOTE: "rpc.PopenSession rpc.Server",
    _OWN_PASS: (
        "relay.SpanCheck relay.analysis.list_fake_quantized_op_freqs relay.transform.*ToSparse* "
        "relay.transform.AnnotateSpans relay.transform.FlattenAtrousConv relay.transform.FlexibleShapeDispatch "
        "relay.transform.LayoutConfig relay.transform.SimplifyFCTranspose relay.transform.SplitArgs "
        "relay.transform.recast"
    ),
    "Define an operator with tenloom.relay.operator. Its type, fusion and schedule follow from what it computes.": (
        "relay.op.OpStrategy relay.op.register relay.op.register_*"
    ),
    "Use relay.build, or lower_to_primfunc.": "relay.backend.te_compiler.[a-zA-Z]*",
    _PYTHON: "_ffi._init_api _ffi.register_object ir.EnvFunc register_extension register_object support.Frontend*",
    _PLANNED: "ir.*MemoryPools ir.*PoolInfo* relay.transform.ManifestLifetimes",
    _PROFILE: "runtime.profiling.[A-Za-z]*",
}

# Each remedy, with the options and the uses that it is for.
OPTIONS = {
    _FIRST_ORDER: "relay.*.type_* relay.recursion",
    "Only whole regions between a dequantize and a quantize are converted.": "relay.transform.FakeQuantization*",
    "Use constants, or dequantize and quantize, which take any values.": "relay.qnn.computed_scale",
    "Leave it out. The importer chooses each operator's form.": "relay.frontend.from_*",
    _ONE_TARGET: "relay.devices PassContext.relay.collage.* PassContext.relay.ext.*",
    _PLANNED: (
        "nd.*.mem_scope relay.build.*_memory_pools runtime.VirtualMachine.memory_cfg script.tir.allocate.annotations "
        "PassContext.tir.usmp.custom_algorithm PassContext.tir.usmp.use_workspace_io"
    ),
    _BACK_ENDS: "PassContext.tir.vtcm_capacity PassContext.tir.experimental_dma_bypass_cache",
    "Split the kernel in two where all blocks must wait.": "PassContext.tir.detect_global_barrier",
    "Print the result of tvm.lower, or the module's get_source().": "PassContext.tir.enable_debug",
    _OWN_SEARCH: "PassContext.relay.backend.tir_converter",
    _PYTHON: "runtime.Object",
    _PROFILE: "runtime.profiling.* PassContext.tir.*lwp*",
    "Use f_preproc='cache_flush_cpu_non_first_arg'.": "runtime.*.cache_flush_bytes",
}

# Kinds of target that can be named, as logs and tables do, and for which `build` says that there is no back end.
TARGET_KINDS = {
    "aocl": "aocl hls", "aocl_sw_emu": "aocl hls", "hexagon": "hexagon cpu", "metal": "metal gpu", "nvptx": "cuda gpu",
    "rocm": "rocm gpu", "sdaccel": "sdaccel hls", "stackvm": "cpu", "vulkan": "vulkan gpu", "webgpu": "webgpu gpu",
    "micro_dev": "micro_dev", "opengl": "opengl",
}  # fmt: skip

# The questions whose true answer is no, with which programs decide whether to use a part.
_PROBES = (
    "contrib.cudnn.exists contrib.cutlass.has_cutlass contrib.nnpack.is_available contrib.thrust.can_use_thrust "
    "contrib.thrust.can_use_rocthrust"
)


def _listed(path: str, patterns: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns.split())


def _remedy(path: str, table: dict[str, str]) -> str | None:
    return next((remedy for remedy, patterns in table.items() if _listed(path, patterns)), None)


def _is_special(name: str) -> bool:
    """Python, pytest and notebooks look for such names on any object."""
    return name.startswith(("__", "_pytest", "_ipython", "_repr_")) or name == "pytestmark"


class Absent:
    """Stands for a function or a class. It can be stored and passed on, but not called or derived from."""

    def __init__(self, path: str, remedy: str) -> None:
        self.__name__, self._path, self._remedy = path.rpartition(".")[2], path, remedy

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TenloomError.here(f"Tenloom has no tvm.{self._path}", self._remedy)

    __mro_entries__ = __getitem__ = __iter__ = __bool__ = __call__

    def __instancecheck__(self, value: Any) -> bool:
        return False  # Nothing of an absent class can be made.

    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        return _member(f"{self._path}.{name}", self._remedy)

    def __repr__(self) -> str:
        return f"<absent tvm.{self._path}>"


@functools.cache
def _member(path: str, remedy: str) -> Any:
    return (lambda *args, **keywords: False) if _listed(path, _PROBES) else Absent(path, remedy)


def schedule_helper(path: str) -> Any:
    """Return what stands for a part of one of classic TVM's per-target schedules."""
    return _member(path.removeprefix(_HOME), _AUTOMATIC)


def is_option(path: str) -> bool:
    """Tell whether `OPTIONS` lists something."""
    return _remedy(path, OPTIONS) is not None


def refuse(path: str, what: str) -> NoReturn:
    """Raise the error for an entry of `OPTIONS`."""
    raise TenloomError.here(what, str(_remedy(path, OPTIONS)))


def options(owner: str, **given: Any) -> None:
    """Refuse any of a function's absent options that is turned on."""
    for name, value in given.items():
        if value:
            refuse(f"{owner}.{name}", f"Tenloom's tvm.{owner} has no {name}=")


class _AbsentModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        return _member(f"{self.__name__.removeprefix(_HOME)}.{name}", str(self.__doc__))

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        """A package often has a function with the name of one of its modules."""
        Absent(self.__name__.removeprefix(_HOME), str(self.__doc__))()


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith(_HOME):
            return None
        parent = sys.modules.get(fullname.rpartition(".")[0])
        is_inside = isinstance(parent, _AbsentModule)
        remedy = parent.__doc__ if is_inside else _remedy(fullname.removeprefix(_HOME), MODULES)
        return ModuleSpec(fullname, self, loader_state=remedy, is_package=True) if remedy else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AbsentModule(spec.name, spec.loader_state)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run."""


def attributes(module: str) -> Callable[[str], Any]:
    """Return a module's `__getattr__`, which gives its absent names and imports its submodules on first use."""

    def find(name: str) -> Any:
        full, path = f"{module}.{name}", f"{module}.{name}".removeprefix(_HOME)
        if remedy := _remedy(path, NAMES):
            return _member(path, remedy)
        if "__path__" in vars(sys.modules[module]) and name.isidentifier() and not _is_special(name):
            try:
                return importlib.import_module(full)
            except ModuleNotFoundError as missing:
                if missing.name != full:
                    raise
        raise AttributeError(f"Tenloom has no tvm.{path}. docs/classic.md lists what it has.")

    return find


def install() -> None:
    """Make the absent modules and kinds of target known. A real module of the same name comes first."""
    sys.meta_path.append(_Finder())
    options: dict[str, Callable[[Any], Any]] = {"mcpu": str, "mtriple": str, "mattr": str, "max_num_threads": int}
    for kind, keys in TARGET_KINDS.items():
        register_kind(kind, keys.split(), {**options, "thread_warp_size": int, "max_shared_memory_per_block": int})
