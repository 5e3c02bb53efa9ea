import os
import signal

# onnxruntime reads this once, when it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Rust computes the same numbers at any level, and optimising would take a third of the run.
os.environ.setdefault("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
