"""Starts ONNX Runtime, as an independent judge of what a model computes."""

import os
from pathlib import Path
from typing import Any


def runtime_session(model: str | bytes, folder: Path | None = None) -> Any:
    """Return a quiet session on one thread, for a path or for a model with its data in `folder`.

    The graph runs as it was saved. The runtime's errors have no narrower base than `Exception`.
    """
    # Unless told so before it is loaded, the runtime stores an identifier and reports its use.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    return onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], enable_fallback=False
    )
