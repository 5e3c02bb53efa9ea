"""The operator table."""

import subprocess
import sys
from functools import cache

from fastapi import APIRouter

from unonnx.operators import OperatorTable

router = APIRouter(tags=["operators"])


@cache
def _table() -> OperatorTable:
    # Read in a child, so that the compiler stays out of the API's process.
    command = [sys.executable, "-P", "-m", "unonnx.codegen.catalogue"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    return OperatorTable.model_validate_json(printed)


@router.get("/v1/operators")
def list_operators() -> OperatorTable:
    """Which ONNX operators each target supports."""
    return _table()
