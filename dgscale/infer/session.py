"""An onnxruntime session on the best device that really works."""

import ctypes
import sys
from contextlib import redirect_stdout
from pathlib import Path

import onnxruntime

from dgscale.console import log
from dgscale.errors import DgscaleError, summary

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def _has_gpu() -> bool:
    """The GPU build lists its CUDA provider on any machine, so ask the driver."""
    if _CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def open_session(path: Path, use_gpu: bool = True) -> onnxruntime.InferenceSession:
    if not path.is_file():
        raise DgscaleError(f"There is no model file at {path}. Write one with `dgscale export --onnx`.")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Spinning threads would take the cores from the threads that decode the next batch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    on_gpu = use_gpu and _has_gpu()
    # With TF32 the answers would stray from those that were measured.
    providers = [(_CUDA, {"use_tf32": 0}), _CPU] if on_gpu else [_CPU]
    try:
        with redirect_stdout(sys.stderr):  # It prints its complaints about CUDA among our results.
            if on_gpu:
                onnxruntime.preload_dlls()
            session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # onnxruntime's exceptions share no base class.
        raise DgscaleError(
            f"{path} is damaged or is not an ONNX model ({summary(error)}). Write one with `dgscale export --onnx`."
        ) from error
    if on_gpu and _CUDA not in session.get_providers():
        log.warning("onnxruntime could not use the GPU, so it runs on the CPU. Check its CUDA and cuDNN libraries.")
    return session
