"""Every record of a tensor function exports and agrees, or is refused by name."""

import pytest

import rushlight
from rushlight.onnx import ExportError
from tests.interop.onnx.running import exported, tensors_in
from tests.operations.checks import ERRORS, draw, leaves, over
from tests.operations.record import ODD
from tests.operations.records import DRAWS, OPERATIONS

# They read their argument's values, as a compiled function may not either.
READING = """
    where linalg.inv linalg.solve from_numpy repeat_interleave masked_scatter masked_select nonzero Tensor.__getitem__
    sort argsort median unique_consecutive kthvalue unique mode histc quantile bincount isin
"""


@over([operation for operation in OPERATIONS if operation.samples() and operation not in DRAWS])
def test_a_record(operation):
    def function(*tensors):
        return operation(rushlight, tensors)

    for dtype in "float32", "int16":
        inputs = leaves(rushlight, draw(operation, ODD, dtype), differentiable=False)
        try:
            results = [each.numpy() for each in tensors_in(function(*inputs))]
        except ERRORS:
            results = []
        if not results:  # the function does not take this type, or gives a Python value
            with pytest.raises(ERRORS):
                exported(function, *inputs, dynamic_axes={})
            continue
        try:
            model = exported(function, *inputs, dynamic_axes={})
        except ExportError as error:
            assert operation.name in READING.split()
            assert "needs the values" in str(error)
        else:
            model.agrees(function, *inputs)
