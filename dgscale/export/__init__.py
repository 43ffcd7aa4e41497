"""From a run to an ONNX file."""

from dgscale.export.convert import export_onnx

__all__ = ["export_onnx"]
