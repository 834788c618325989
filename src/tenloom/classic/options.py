"""The options of a `PassContext` that only classic programs set."""

from tenloom.base.context import register_option

USE_AUTO_SCHEDULER, USE_META_SCHEDULE = "relay.backend.use_auto_scheduler", "relay.backend.use_meta_schedule"
KEEP_OUTPUT_DTYPE = "relay.ToMixedPrecision.keep_orig_output_dtype"


def install() -> None:
    """Make the options known."""
    for name in (USE_AUTO_SCHEDULER, USE_META_SCHEDULE, KEEP_OUTPUT_DTYPE):
        register_option(name, False)
