"""The core node tests of the ONNX standard. Each passes, or is refused for a recorded reason."""

import os
from pathlib import Path

import pytest

from tests.codegen.harness import cuda, pytorch
from tests.codegen.harness.bundles import Bundles
from tests.codegen.harness.node_suite import core_cases
from tests.support import require_program

# Each share of the cases is one crate.
SHARES = {"pytorch": 1, "burn": 4}
LEAST_PASSING = {"pytorch": 0.98, "burn": 0.90}


def _list(target):
    return Path(__file__).parent / "refusals" / f"{target}.txt"


def _recorded(target):
    return dict(line.split(": ", 1) for line in _list(target).read_text().splitlines())


@pytest.mark.parametrize(
    ("target", "share"), [(target, at) for target, count in SHARES.items() for at in range(count)]
)
def test_cases_pass_or_are_refused(target, share, tmp_path):
    if target == "burn":
        require_program("cargo")
    cases = core_cases()[share :: SHARES[target]]
    bundles = Bundles(cases, tmp_path, target, in_bulk=True)
    refused = {name: error.blockers[0].reason for name, error in bundles.refusals().items()}
    wrong = {}
    for case in cases:
        try:
            if case.name not in refused:
                case.verify(bundles.run(case))
        except Exception as error:
            wrong[case.name] = f"{type(error).__name__}: {error}"[:600]
    assert not wrong, "\n".join(f"{name}: {fault}" for name, fault in wrong.items())
    if target == "pytorch":
        assert pytorch.lint(bundles.folders.values()) == ""
        assert cuda.faults(cases, bundles) == ""

    names, recorded = {case.name for case in cases}, _recorded(target)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        recorded = {name: why for name, why in recorded.items() if name not in names} | refused
        _list(target).write_text(
            "".join(f"{name}: {recorded[name]}\n" for name in sorted(recorded))
        )
    assert refused == {name: reason for name, reason in recorded.items() if name in names}
    assert recorded.keys() <= {case.name for case in core_cases()}
    assert len(recorded) <= (1 - LEAST_PASSING[target]) * len(core_cases())


@pytest.mark.gpu
def test_cases_pass_on_cuda(tmp_path):
    bundles = Bundles(core_cases(), tmp_path, "pytorch", in_bulk=True)
    assert cuda.faults(core_cases(), bundles, cuda.run_on_the_gpu) == ""
