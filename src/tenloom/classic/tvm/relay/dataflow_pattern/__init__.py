"""`tvm.relay.dataflow_pattern`: finding parts of a graph by their form, and replacing or outlining them."""

from tenloom.classic.tvm.relay.dataflow_pattern._patterns import *  # noqa: F403
from tenloom.classic.tvm.relay.dataflow_pattern._patterns import DFPattern
from tenloom.classic.tvm.relay.dataflow_pattern._rewriting import DFPatternCallback as DFPatternCallback
from tenloom.classic.tvm.relay.dataflow_pattern._rewriting import partition as partition
from tenloom.classic.tvm.relay.dataflow_pattern._rewriting import rewrite as rewrite

DFPattern.partition = partition  # type: ignore[attr-defined]
