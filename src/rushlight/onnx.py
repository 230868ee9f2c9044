"""Models as ONNX files. Exporting needs the `onnx` extra."""

from rushlight.interop.onnx.errors import ExportError
from rushlight.interop.onnx.exporting import export
from rushlight.interop.onnx.seq2seq import export_seq2seq

__all__ = ["ExportError", "export", "export_seq2seq"]
