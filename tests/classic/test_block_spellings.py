"""The classic names around block schedules."""

import pytest
from support.blocks import two_steps

import tenloom.classic  # noqa: F401

# isort: split
import tvm
from tvm.tir.schedule.analysis import has_block, is_output_block
from tvm.tir.schedule.state import ScheduleDebugMask


def test_blockize_takes_its_loop_by_the_old_keyword():
    sch = tvm.tir.Schedule(two_steps(), debug_mask=ScheduleDebugMask.VERIFY_SREF_TREE)
    assert sch.get(sch.blockize(loop=sch.get_loops("B")[1])).name_hint == "B_o"


def test_questions_leave_no_mark_in_the_trace():
    sch = tvm.tir.Schedule(two_steps())
    blocks = [sch.get_block(name) for name in "BC"]
    assert [has_block(sch, name) for name in "BD"] == [True, False]
    assert [is_output_block(sch, block) for block in blocks] == [False, True]
    assert len(sch.trace.insts) == 2


def test_a_state_of_its_own():
    state = tvm.tir.ScheduleState(two_steps(), debug_mask="all")
    assert isinstance(state, tvm.tir.ScheduleState)
    loop = state.mod["main"].body.body.stmts[0]
    assert state.get_sref(loop).stmt.same_as(loop)
    with pytest.raises(tvm.tir.ScheduleError, match="needs a reference to a block"):
        state.get_block_scope(state.get_sref(loop))
