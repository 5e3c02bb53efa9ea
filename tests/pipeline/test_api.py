"""The Python API and the pipeline, with the real compiler."""

import subprocess
import sys

import onnx
import pytest

import unonnx
from tests.pipeline.models import DENSE, UNSUPPORTED, save_model
from tests.support import require_program
from unonnx.options import Options
from unonnx.pipeline import Crashed, Stopped, run, run_pipeline


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path, DENSE)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_importing_loads_no_heavy_library():
    source = "import sys, unonnx, unonnx.cli; unonnx.convert; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", source], text=True).split())
    assert not loaded & {"numpy", "onnx", "onnxruntime", "torch", "fastapi", "celery"}


def test_every_public_name_exists():
    assert [getattr(unonnx, name).__name__ for name in unonnx.__all__] == unonnx.__all__


def test_generate_writes_a_bundle_that_says_it_was_not_run(model, out):
    report = unonnx.generate(str(model), str(out))
    assert (report.verdict, report.parameter_count) == ("not_run", 8)
    assert unonnx.Report.read(out) == report
    names = {path.name for path in out.iterdir()}
    assert names == {
        "README.md",
        "graph.json",
        "metadata.json",
        "model.py",
        "report.json",
        "source_map.json",
        "weights_map.json",
        "weights.safetensors",
    }


def test_convert_finds_external_data_beside_the_model(model, out):
    proto = onnx.load(model)
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name)
        )
    onnx.save(proto, model, save_as_external_data=True, location="data", size_threshold=0)
    assert (model.parent / "data").stat().st_size > 0
    stages = []
    report = unonnx.convert(model, out, on_stage=stages.append)
    assert report.verdict == "match", report.reason
    assert stages == list(report.timings) == ["generate", "reference", "run", "compare"]


def test_a_burn_bundle_is_compiled_and_run_as_it_is_on_disk(model, out):
    require_program("cargo")
    report = unonnx.convert(model, out, "burn")
    assert report.verdict == "match", report.reason
    assert {"dependencies", "compile"} <= set(report.timings)
    assert {"rustc", "burn"} <= set(report.versions)
    assert not (out / "target").exists()

    (source,) = (path for path in out.glob("src/**/*.rs") if "tanh(" in path.read_text())
    source.write_text(source.read_text() + "not rust")
    report = unonnx.validate(model, out)
    assert report.verdict == "mismatch"
    assert "failed to build" in report.reason
    assert report.parameter_count == 8


@pytest.mark.parametrize("function", [unonnx.generate, unonnx.convert])
def test_a_refusal_lists_every_blocker_and_leaves_nothing(tmp_path, out, function):
    model = save_model(tmp_path, UNSUPPORTED)
    with pytest.raises(unonnx.ConversionError) as caught:
        function(model, out)
    assert [blocker.node for blocker in caught.value.blockers] == ["first", "second"]
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "jax"}, "pytorch or burn"),
        ({"dims": {"batch": -1}}, r"dims\.batch"),
        ({"rtol": -1}, "rtol"),
        ({"device": "tpu"}, "device"),
        ({"inputs": "absent.npz"}, r"absent\.npz"),
        ({"inputs": [b"bytes"]}, "path of a file"),
    ],
)
def test_bad_arguments_are_usage_errors(model, out, arguments, message):
    with pytest.raises(unonnx.UsageError, match=message):
        unonnx.convert(model, out, **arguments)


def test_a_job_stops_when_asked(model, out):
    out.mkdir()
    stages = []
    with pytest.raises(Stopped):
        run_pipeline(
            model,
            out,
            "pytorch",
            Options(),
            on_stage=stages.append,
            should_stop=lambda: bool(stages),
        )
    assert not (out / "report.json").exists()


def dying_child(function):
    """The real child, killed when it calls the function."""
    source = f"""
import os, unonnx.codegen, unonnx.validation.validate
from unonnx.pipeline import child
{function} = lambda *arguments, **keywords: os.kill(os.getpid(), 9)
child.main()
"""
    return [sys.executable, "-c", source]


def test_a_crash_while_generating_leaves_nothing(model, out, monkeypatch):
    monkeypatch.setattr(run, "_CHILD", dying_child("unonnx.codegen.generate"))
    with pytest.raises(Crashed, match="killed"):
        unonnx.convert(model, out)
    assert not out.exists()


def test_a_child_that_gives_up_is_not_said_to_be_killed(model, out, monkeypatch):
    source = """
import atexit, sys, time
from unonnx.pipeline import child
atexit.register(time.sleep, 0.3)
child.generate_bundle = lambda *arguments: sys.exit("It gave up.")
child.main()
"""
    monkeypatch.setattr(run, "_CHILD", [sys.executable, "-c", source])
    with pytest.raises(Crashed, match=r"status 1\. It gave up"):
        unonnx.convert(model, out)


def test_a_crash_while_validating_still_delivers_the_bundle(model, out, monkeypatch):
    monkeypatch.setattr(run, "_CHILD", dying_child("unonnx.validation.validate.load_reference"))
    report = unonnx.convert(model, out)
    assert report.verdict == "not_run"
    assert "reference stage" in report.reason
    assert (report.host_fault.cause, report.next_step.action) == ("killed", "retry")
    assert (out / "model.py").exists()
