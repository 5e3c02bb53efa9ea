"""A report with the same text wherever a model can put some."""

from unonnx import Report


def report_with(text, verdict="mismatch"):
    tensor = {"dtype": text, "shape": [2, 3]}
    place = {"node": text, "operator": text, "module": text, "file": text, "line": 7}
    errors = {
        "elements_out_of_tolerance": 2,
        "nonfinite_mismatches": 0,
        "max_absolute": 0.25,
        "histogram": [{"up_to": 0, "count": 4}, {"up_to": 1, "count": 2}],
    }
    output = {"name": text, "reason": text, "expected": tensor, "actual": tensor, "errors": errors}
    run = {
        "name": text,
        "seed": 0,
        "inputs": {text: tensor},
        "error": text,
        "declined": text,
        "set_aside": text,
        "outputs": [output | {"verdict": "match"}, output | {"verdict": verdict}],
        "layers": [place | {"value": text, "verdict": verdict, "rms_relative": 0.1}],
    }
    return Report(
        target="pytorch",
        verdict=verdict,
        reason=text,
        divergence=place | {"reason": text} if verdict == "mismatch" else None,
        next_step={"action": "fix_source", "file": text, "line": 7},
        conditions=[{"node": text, "operator": text, "needs": f"{text}!"}],
        notes=[text],
        model_sha256=text,
        device=text,
        versions={text: text},
        timings={text: 1.5},
        input_sets=[run],
    )
