"""The tests that every list of cases gets."""

import zlib
from pathlib import Path

import pytest

from tests.codegen.harness import burn, cuda, pytorch
from tests.codegen.harness.bundles import SOURCES, Bundles
from tests.codegen.harness.snapshots import assert_snapshot, essence
from tests.support import require_program

SNAPSHOTS = Path(__file__).parents[1] / "snapshots"
# The suites of a group share one Burn program, and so one worker. Each program costs a second.
_GROUPS = 6


def _group(item):
    """Its module may put a test in a group too."""
    return tuple(sorted(mark.args[0] for mark in item.iter_markers("xdist_group")))


class Builds:
    """What the suites of a run share. Each part is made when a test first needs it."""

    def __init__(self, items, folders):
        self._items, self._folders = items, folders
        self._bundles, self._programs = {}, {}

    def bundles(self, suite, target):
        if target == "burn":
            require_program("cargo")
        if (suite, target) not in self._bundles:
            folder = self._folders.mktemp(target)
            self._bundles[suite, target] = Bundles(suite.cases, folder, target, suite.in_bulk)
        return self._bundles[suite, target]

    def burn_program(self, group):
        """It has only the cases that this run selects."""
        if group not in self._programs:
            bundles = [
                self.bundles(item.cls, "burn").folders.get(item.callspec.params["case"].name)
                for item in self._items
                if "burn_program" in item.fixturenames and _group(item) == group
            ]
            folder = self._folders.mktemp("program")
            self._programs[group] = burn.Batch(filter(None, bundles), folder)
        return self._programs[group]


class Suite:
    """Subclass with `cases`. Each is converted for both targets, linted, run and compared.

    With a `snapshot` name, their source is also held to the files of that name.
    """

    cases = ()
    snapshot = None
    in_bulk = True

    def pytest_generate_tests(self, metafunc):
        if "case" in metafunc.fixturenames:
            assert len({case.name for case in self.cases}) == len(self.cases), "a name repeats"
            metafunc.parametrize("case", self.cases, ids=lambda case: case.name)

    def __init_subclass__(cls):
        pytest.mark.xdist_group(f"suites-{zlib.crc32(cls.__module__.encode()) % _GROUPS}")(cls)
        if cls.snapshot:
            cls.test_pytorch_snapshot = lambda self, for_pytorch: self._snapshot(
                for_pytorch, "pytorch"
            )
            cls.test_burn_snapshot = lambda self, for_burn: self._snapshot(for_burn, "burn")

    @pytest.fixture
    def for_pytorch(self, builds):
        return builds.bundles(type(self), "pytorch")

    @pytest.fixture
    def for_burn(self, builds):
        return builds.bundles(type(self), "burn")

    @pytest.fixture
    def burn_program(self, builds, request):
        return builds.burn_program(_group(request.node))

    def test_pytorch(self, case, for_pytorch):
        case.verify(for_pytorch.run(case))

    def test_pytorch_as_on_cuda(self, for_pytorch):
        assert not (faults := cuda.faults(self.cases, for_pytorch)), faults

    @pytest.mark.gpu
    def test_pytorch_on_cuda(self, for_pytorch):
        assert not (faults := cuda.faults(self.cases, for_pytorch, cuda.run_on_the_gpu)), faults

    def test_pytorch_lint(self, for_pytorch):
        assert pytorch.lint(for_pytorch.folders.values()) == ""

    def test_burn(self, case, for_burn, burn_program):
        case.verify(burn_program.run(case, for_burn.folder_of(case)))

    def _snapshot(self, bundles, target):
        sources = {name: (f / SOURCES[target]).read_text() for name, f in bundles.folders.items()}
        text = "\n".join(f"=== {name}\n{essence(s, target)}\n" for name, s in sources.items())
        assert_snapshot(text, SNAPSHOTS / f"{self.snapshot}.{target}.txt")
