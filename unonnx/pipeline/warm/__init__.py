"""Starts the service's jobs as forks of a process that has the libraries imported already.

Importing them takes seconds, and converting a small model a tenth of one.
"""

from unonnx.pipeline.warm.client import ForkServer

__all__ = ["ForkServer"]
