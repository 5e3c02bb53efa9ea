"""Convert small models, run what comes out, and compare it with onnxruntime."""

from tests.codegen.harness.bundles import convert, source_of
from tests.codegen.harness.cases import Case, case, model_of
from tests.codegen.harness.suite import Suite

__all__ = ["Case", "Suite", "case", "convert", "model_of", "source_of"]
