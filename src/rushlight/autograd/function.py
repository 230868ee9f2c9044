"""Operations whose derivative the user writes."""

from rushlight.core.function import Function, FunctionCtx, once_differentiable

__all__ = ["Function", "FunctionCtx", "once_differentiable"]
