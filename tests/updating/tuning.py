"""Convert, change the weights and update, all in this process."""

import tempfile
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file

import unonnx
from tests.codegen.harness.pytorch import import_bundle
from unonnx.pipeline.messages import Job, NewWeights
from unonnx.pipeline.proving import prove
from unonnx.pipeline.updating import updated


class Tuning:
    def __init__(self, model, folder, helpers, **options):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, folder / "model.onnx")
            model = folder / "model.onnx"
        self.model, self.folder, self.bundle = model, folder, folder / "bundle"
        self._helpers, self._report = helpers, unonnx.generate(model, self.bundle, **options)
        self.module = import_bundle(self.bundle).load()

    def move_all(self, share=0.1):
        random = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for weight in self.module.parameters():
                noise = torch.randn(weight.shape, generator=random)
                weight += noise * (share * weight.float().square().mean().sqrt() + 1e-3)
        return self

    def save(self, weights=None):
        weights = self.module.state_dict() if weights is None else weights
        save_file({key: x.contiguous() for key, x in weights.items()}, self.folder / "tuned")
        return self.folder / "tuned"

    def update(self, weights=None, validate=True, name="tuned.onnx"):
        """The report. The new file is `out`."""
        self.out = Path(tempfile.mkdtemp(dir=self.folder)) / name
        options = self._report.options.model_copy(update={"run_validation": validate})
        job = Job(
            model=self.model,
            bundle=self.bundle,
            target="pytorch",
            options=options,
            inputs=[],
            report=self._report.model_copy(update={"options": options}),
            update=NewWeights(weights=self.save(weights), out=self.out),
        )
        with updated(job, self._helpers) as job:
            return prove(job, job.report, lambda _: None, self._helpers) if validate else job.report

    def check_round_trip(self):
        """Unchanged weights give the same bytes, and changed ones a match."""
        self.update(validate=False)
        assert self.out.read_bytes() == self.model.read_bytes()
        report = self.move_all().update()
        assert report.verdict == "match", report.reason
        assert report.update.changed_keys == len(list(self.module.parameters())) > 0
        return report
