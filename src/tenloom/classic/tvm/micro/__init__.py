"""`tvm.micro`: projects, sessions and archives, over Tenloom's boards."""

from tenloom.classic.paths import add_submodules
from tenloom.classic.tvm.micro import model_library_format, project, session, testing
from tenloom.classic.tvm.micro.model_library_format import autotvm_build_func, export_model_library_format
from tenloom.classic.tvm.micro.project import (
    AutoTvmModuleLoader,
    GeneratedProject,
    TemplateProject,
    generate_project,
    generate_project_from_mlf,
    get_microtvm_template_projects,
    get_standalone_crt_dir,
)
from tenloom.classic.tvm.micro.session import (
    Session,
    SessionTerminatedError,
    create_local_aot_executor,
    create_local_debug_executor,
    create_local_graph_executor,
)

create_local_graph_runtime, create_local_debug_runtime = create_local_graph_executor, create_local_debug_executor

__all__ = [
    "AutoTvmModuleLoader", "GeneratedProject", "Session", "SessionTerminatedError", "TemplateProject",
    "autotvm_build_func", "create_local_aot_executor", "create_local_debug_executor", "create_local_debug_runtime",
    "create_local_graph_executor", "create_local_graph_runtime", "export_model_library_format", "generate_project",
    "generate_project_from_mlf", "get_microtvm_template_projects", "get_standalone_crt_dir", "model_library_format",
    "project", "session", "testing",
]  # fmt: skip

add_submodules(__name__, "build")
