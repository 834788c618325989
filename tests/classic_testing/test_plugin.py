"""Classic test suites, run by pytest in a process of their own."""

import os
import re
import subprocess
import sys

import pytest

SUITE = """
import pytest
import tvm.testing
from tvm.ir.transform import module_pass
from tvm.script import tir as T

size = tvm.testing.parameter(1, 2)
kind = tvm.testing.parameter(by_dict={"narrow": "int8"})
rows, columns = tvm.testing.parameters((1, 10), (2, 20))
calls = []

@tvm.testing.fixture(cache_return_value=True)
def data(size):
    calls.append(size)
    return [size]

def test_product(size, kind): assert kind == "int8"
def test_together(rows, columns): assert columns == rows * 10
def test_changes_its_copy(data): data.append(0)
def test_sees_no_change(data, size): assert data == [size] and calls.count(size) == 1
def test_target(target, dev): assert dev == tvm.cpu()

@tvm.testing.parametrize_targets
def test_bare(target): pass

@tvm.testing.parametrize_targets("llvm -device=arm_cpu", "nvptx")
def test_named(target, dev): assert dev.exist

@pytest.mark.parametrize("target, n", [("metal", 1), ("llvm", 2)])
def test_by_hand(target, dev, n): assert n == 2

@tvm.testing.exclude_targets("vulkan")
@tvm.testing.known_failing_targets("llvm")
def test_known(target): assert False

@tvm.testing.requires_llvm
@tvm.testing.uses_gpu
@tvm.testing.requires_package("numpy")
@tvm.testing.requires_llvm_minimum_version(8)
@tvm.testing.skip_if_32bit(reason="large")
def test_runs(): pass

@tvm.testing.requires_hexagon()
def test_unheard_of(): assert False

@tvm.testing.requires_cuda_compute_version(99, 0)
def test_with_arguments(): assert False

@tvm.testing.requires_package("no_such_package.inner")
def test_package(): assert False

class TestInClass:
    size = tvm.testing.parameter(7)
    a, b = tvm.testing.parameters((1, [1]), ids=["only"])
    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, size): return size
    def test_own(self, shared, a, b): assert (shared, [a]) == (7, b)

class TestPass(tvm.testing.CompareBeforeAfter):
    transform = module_pass(lambda mod, ctx: mod)
    def before(A: T.Buffer(1, "int32")):
        A[0] = 1
    expected = before

class TestWrongPass(TestPass):
    def expected(A: T.Buffer(1, "int32")):
        A[0] = 2

if __name__ == "__main__":
    tvm.testing.main()
"""

OUTCOMES = {
    "PASSED": "test_product[1-narrow] test_product[2-narrow] test_together[1-10] test_together[2-20] "
    "test_changes_its_copy[1] test_changes_its_copy[2] test_sees_no_change[1] test_sees_no_change[2] "
    "test_target[llvm] test_bare[llvm] test_named[llvm-device=arm_cpu] test_by_hand[llvm-2] test_runs "
    "TestInClass::test_own[7-only] TestPass::test_compare",
    "SKIPPED": "test_target[vulkan] test_bare[vulkan] test_named[nvptx] test_by_hand[metal-1] test_unheard_of "
    "test_with_arguments test_package",
    "XFAIL": "test_known[llvm]",
    "FAILED": "TestWrongPass::test_compare",
}


@pytest.mark.parametrize(
    ("command", "conftest"),
    [
        (["-m", "pytest"], ""),
        (["-m", "pytest"], 'import tvm.testing.plugin\npytest_plugins = ["tvm.testing.plugin"]'),
        (["test_suite.py"], 'pytest_plugins = ["tvm.testing.plugin"]'),
    ],
)
def test_each_case_has_its_outcome(tmp_path, command, conftest):
    (tmp_path / "test_suite.py").write_text(SUITE)
    if conftest:
        (tmp_path / "conftest.py").write_text(conftest)
    environment = {**os.environ, "TVM_TEST_TARGETS": "llvm;vulkan", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    arguments = [sys.executable, "-m", "tenloom.classic", *command, "-v", "-Werror", "--strict-markers"]
    done = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    cases = re.findall(r"^test_suite.py::(.*?) (?:<- \S+ )?([A-Z]{5,})", done.stdout, re.MULTILINE)
    wanted = {name: outcome for outcome, names in OUTCOMES.items() for name in names.split()}
    assert {name.replace(" ", ""): outcome for name, outcome in cases} == wanted, done.stdout + done.stderr
    assert done.returncode == 1
