"""Convert cases, alone or many at once."""

import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import onnx

from tests.codegen.harness import burn, pytorch
from unonnx.codegen import compiler
from unonnx.codegen.emit.target import Formatted
from unonnx.errors import ConversionError
from unonnx.options import Options

SOURCES = {"pytorch": "model.py", "burn": "src/lib.rs"}
_FORMATTERS = {"pytorch": pytorch.format_in_place, "burn": burn.format_in_place}


def convert(model, folder, target, without_fusions=(), **options):
    """Returns the bundle's folder. The graph is verified after each pass."""
    file, bundle = folder / "model.onnx", folder / target
    bundle.mkdir(parents=True)
    onnx.save(model, file)
    compiler.generate(file, bundle, target, Options(**options), without_fusions, is_checked=True)
    return bundle


def source_of(model, target="pytorch", **options):
    with tempfile.TemporaryDirectory() as folder:
        return (convert(model, Path(folder), target, **options) / SOURCES[target]).read_text()


class Bundles:
    """Cases converted for one target.

    `in_bulk` formats them all in one process afterwards, since a process for each takes most of
    the time of converting a small case.
    """

    def __init__(self, cases, folder, target, in_bulk=False):
        self.folder, self.target = folder, target
        self.folders, self.errors = {}, {}
        self._program = None
        real = compiler.TARGETS[target]
        with mock.patch.dict(compiler.TARGETS, {target: _unformatted(real) if in_bulk else real}):
            for at, case in enumerate(cases):
                try:
                    bundle = convert(case.model, folder / str(at), target, **case.options)
                    self.folders[case.name] = bundle
                except Exception as error:  # Raised again by the test of this case.
                    self.errors[case.name] = error
        if in_bulk and self.folders:
            _FORMATTERS[target]([bundle / SOURCES[target] for bundle in self.folders.values()])

    def folder_of(self, case):
        if case.name in self.errors:
            raise self.errors[case.name]
        return self.folders[case.name]

    def run(self, case):
        """For each feed, the outputs in graph order."""
        bundle = self.folder_of(case)
        if self.target == "pytorch":
            return pytorch.run(case, bundle)
        self._program = self._program or burn.Batch(self.folders.values(), self.folder)
        return self._program.run(case, bundle)

    def refusals(self):
        return {n: e for n, e in self.errors.items() if isinstance(e, ConversionError)}


def _unformatted(target):
    """Also without the lock file, which is far larger than all the rest and isn't read."""

    def files(program):
        return {name: text for name, text in target.files(program).items() if name != "Cargo.lock"}

    return replace(target, format=Formatted, files=files)
