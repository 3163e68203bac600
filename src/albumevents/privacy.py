"""Disable the usage telemetry of dependencies."""

import os

OPT_OUT_VARIABLES = (
    "OPENVINO_TELEMETRY_OPTOUT",
    "HF_HUB_DISABLE_TELEMETRY",
    "ORT_DISABLE_TELEMETRY",
)


def disable_telemetry() -> None:
    """Set the opt-out environment variables of OpenVINO, the model hub and ONNX Runtime.

    Call this before importing them, because they read the variables on import.
    """
    os.environ.update(dict.fromkeys(OPT_OUT_VARIABLES, "1"))
