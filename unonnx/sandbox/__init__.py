"""Confine a job's processes: no network, no secrets, limited memory and only its own files."""

from unonnx.sandbox.policy import Sandbox, current_sandbox, harmless_variables, missing_protections

__all__ = ["Sandbox", "current_sandbox", "harmless_variables", "missing_protections"]
