"""`tvm.relay.backend.te_compiler`, earlier `compile_engine`. Tuning scripts clear it between builds."""

__all__ = ["TECompiler", "get"]


class TECompiler:
    """Stands for the compile cache."""

    def clear(self) -> None:
        """Do nothing. Kernels are cached by all that decides their code, tuning records too, so none is stale."""


get = TECompiler
