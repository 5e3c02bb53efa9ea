"""The tests that every list of cases gets."""

import tempfile
from pathlib import Path

import onnx
import pytest

from tests.codegen.harness import burn, pytorch
from tests.codegen.harness.snapshots import assert_snapshot, essence
from tests.support import require_program
from unonnx.codegen import generate
from unonnx.errors import ConversionError
from unonnx.options import Options

SOURCES = {"pytorch": "model.py", "burn": "src/lib.rs"}
SNAPSHOTS = Path(__file__).parents[1] / "snapshots"


def convert(model, folder, target, without_fusions=(), **options):
    """Returns the bundle's folder."""
    (folder / target).mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    generate(folder / "model.onnx", folder / target, target, Options(**options), without_fusions)
    return folder / target


def source_of(model, target="pytorch", **options):
    with tempfile.TemporaryDirectory() as folder:
        return (convert(model, Path(folder), target, **options) / SOURCES[target]).read_text()


class Bundles:
    """The cases of one suite, converted for one target."""

    def __init__(self, cases, folder, target):
        self.folders, self.errors = {}, {}
        for at, case in enumerate(cases):
            try:
                self.folders[case.name] = convert(
                    case.model, folder / str(at), target, **case.options
                )
            except Exception as error:  # Raised again by the test of this case.
                self.errors[case.name] = error
        self.batch = burn.Batch(self.folders, folder) if target == "burn" else None

    def run(self, case):
        if case.name in self.errors:
            raise self.errors[case.name]
        return self.batch.run(case) if self.batch else pytorch.run(case, self.folders[case.name])

    def refusals(self):
        return {n: e for n, e in self.errors.items() if isinstance(e, ConversionError)}


class Suite:
    """Subclass with `cases`. Each is converted for both targets, linted, run and compared.

    With a `snapshot` name, their source is also held to the files of that name.
    """

    cases = ()
    snapshot = None

    def pytest_generate_tests(self, metafunc):
        if "case" in metafunc.fixturenames:
            assert len({case.name for case in self.cases}) == len(self.cases), "a name repeats"
            metafunc.parametrize("case", self.cases, ids=lambda case: case.name)

    def __init_subclass__(cls):
        # One worker takes the whole suite, so that its crate is built once.
        pytest.mark.xdist_group(f"{cls.__module__}.{cls.__name__}")(cls)
        if cls.snapshot:
            cls.test_pytorch_snapshot = lambda self, for_pytorch: self._snapshot(
                for_pytorch, "pytorch"
            )
            cls.test_burn_snapshot = lambda self, for_burn: self._snapshot(for_burn, "burn")

    @pytest.fixture(scope="class")
    @classmethod
    def for_pytorch(cls, tmp_path_factory):
        return Bundles(cls.cases, tmp_path_factory.mktemp("pytorch"), "pytorch")

    @pytest.fixture(scope="class")
    @classmethod
    def for_burn(cls, tmp_path_factory):
        require_program("cargo")
        return Bundles(cls.cases, tmp_path_factory.mktemp("burn"), "burn")

    def test_pytorch(self, case, for_pytorch):
        case.verify(for_pytorch.run(case))

    def test_pytorch_lint(self, for_pytorch):
        assert for_pytorch.folders
        assert pytorch.lint(*(f / "model.py" for f in for_pytorch.folders.values())) == ""

    def test_burn(self, case, for_burn):
        case.verify(for_burn.run(case))

    def _snapshot(self, bundles, target):
        sources = {name: (f / SOURCES[target]).read_text() for name, f in bundles.folders.items()}
        text = "\n".join(f"=== {name}\n{essence(s, target)}\n" for name, s in sources.items())
        assert_snapshot(text, SNAPSHOTS / f"{self.snapshot}.{target}.txt")
