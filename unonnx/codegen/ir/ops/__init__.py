"""The core operators. Each checks its operands, types its result, and folds when it can."""

# ruff: noqa: F403
from unonnx.codegen.ir.builder import constant as constant
from unonnx.codegen.ir.builder import from_sizes as from_sizes
from unonnx.codegen.ir.builder import function as function
from unonnx.codegen.ir.builder import not_empty as not_empty
from unonnx.codegen.ir.ops.control import *
from unonnx.codegen.ir.ops.elementwise import *
from unonnx.codegen.ir.ops.indexing import *
from unonnx.codegen.ir.ops.layers import *
from unonnx.codegen.ir.ops.layout import *
from unonnx.codegen.ir.ops.reductions import *
