"""Why a model cannot be exported."""

from __future__ import annotations


class ExportError(RuntimeError):
    """A model cannot be written as ONNX. The message names the operation or the axis, and the module."""


class SizeError(ExportError):
    """The model depends on the size of an input in a way that one graph cannot follow."""
