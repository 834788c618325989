"""AutoTVM's knobs: classic candidate order and indices, which logs depend on."""

import math

import pytest

from tenloom import te
from tenloom.classic.tvm.autotvm.task.space import ConfigSpace, FallbackConfigEntity, InstantiationError


def tiles(n=128):
    cfg = ConfigSpace()
    for name in ("y", "x"):
        cfg.define_split(name, cfg.axis(n), num_outputs=2)
    return cfg


def test_the_innermost_size_varies_slowest_and_the_first_knob_fastest():
    cfg = ConfigSpace()
    cfg.define_split("a", 4, num_outputs=3)
    cfg.define_knob("b", ["p", "q"])
    assert [each.size[1:] for each in cfg.space_map["a"]] == [[1, 1], [2, 1], [4, 1], [1, 2], [2, 2], [1, 4]]
    assert str(cfg.get(10)) == "[('a', [-1, 2, 2]), ('b', q)],None,10"
    with pytest.raises(IndexError):
        cfg.get(12)


@pytest.mark.parametrize(
    ("length", "options", "count"),
    [
        (224, {}, 63),
        (224, {"policy": "power2"}, 36),
        (224, {"policy": "verbose"}, 84),
        (224, {"max_factor": 4}, 9),
        (224, {"filter": lambda each: each.size[-1] == 7}, 6),
        (2**25, {}, math.comb(27, 2)),
        (8, {"policy": "candidate", "candidate": [[1, 2, 4], [-1, 1, 1]]}, 2),
        (te.var("n"), {}, 1),
    ],
)
def test_split_policies(length, options, count):
    cfg = ConfigSpace()
    cfg.define_split("a", length, num_outputs=3, **options)
    assert len(cfg) == count


def test_reordering_and_annotating():
    cfg = ConfigSpace()
    (a, b), k = cfg.define_split("s", 8, num_outputs=2), te.reduce_axis((0, 4))
    cfg.define_reorder("listed", [a, b, k], "candidate", candidate=[[k, a, b], [a, k, b]])
    cfg.define_reorder("inner", [a, b, k], "interval_all", lower=1, upper=3)
    cfg.define_annotate("marks", [a, b], "try_unroll_vec")
    cfg.define_annotate("threads", [a] * 5, "bind_gpu")
    cfg.define_reorder("mixed", [a, b, k], "interleave", spatial=[[a, b]], reduce=[[k]])
    assert str(cfg.space_map["mixed"].entities) == "[[0, 1, 2], [0, 2, 1]]"
    assert str(cfg.space_map["listed"].entities) == "[[2, 0, 1], [0, 2, 1]]"
    assert str(cfg.space_map["inner"].entities) == "[[0, 1, 2], [0, 2, 1]]"
    assert cfg.dims[3] == 8
    assert cfg.space_map["marks"][1].anns == ["none", "unroll"]
    assert cfg["threads"].anns == ["fuse", "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"]


def test_a_filter_keeps_indices():
    cfg = tiles()
    cfg.multi_filter(lambda knobs: 32 <= knobs["x"].size[1] * knobs["y"].size[1] < 1024)
    valid = [index for index in range(64) if 5 <= index % 8 + index // 8 < 10]
    assert (len(cfg), cfg.range_length, cfg.subrange_length(8, 16)) == (len(valid), 64, 4)
    assert [cfg.get_next_index(0), cfg.get_next_index(5, 2), cfg.get_next_index(5, -1)] == [5, 7, valid[-1]]
    assert {*cfg.sample_ints(9), cfg.random_walk(5), cfg.get_rand_index()} <= {*valid}
    assert cfg.get_rand_index(5, 7, to_exclude=[5]) == 6


def test_a_fallback_takes_first_candidates_or_the_largest_sizes_allowed():
    cfg = FallbackConfigEntity()
    cfg.define_split("a", 49, num_outputs=3)
    assert cfg["a"].size == [-1, 1, 1]
    cfg.fallback_split("a", [-1, 8, 4])
    cfg.define_split("a", 49, num_outputs=3)
    assert cfg["a"].size == [7, 7, 1]
    with pytest.raises(RuntimeError, match="no split of 49"):
        cfg.fallback_split("a", [-1, 1, 0])


def test_mistakes_are_named():
    with pytest.raises(InstantiationError, match="a has no candidates"):
        ConfigSpace().define_knob("a", [])
    with pytest.raises(ValueError, match="needs num_outputs"):
        ConfigSpace().define_split("a", 8)
    with pytest.raises(ValueError, match="no annotation policy"):
        ConfigSpace().define_annotate("a", [8], "try_harder")
