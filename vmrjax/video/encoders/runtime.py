"""The one way to ONNX Runtime."""

import os
from types import ModuleType


def onnx_runtime() -> ModuleType:
    """Imports it without its telemetry, which is on by default and would use the network."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
