import math

import pytest

from rushlight import tensor
from rushlight.testing import assert_close


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([1.0], [1.001]), ([1.0], [[1.0]]), ([1], [1.0]), ([math.nan], [math.nan]), ([2**60], [2**60 + 1])],
)
def test_a_difference_is_found_inside_containers(actual, expected):
    assert_close({"a": [tensor(actual)]}, {"a": [tensor(actual)]}, equal_nan=True)
    with pytest.raises(AssertionError):
        assert_close({"a": [tensor(actual)]}, {"a": [tensor(expected)]})


def test_a_missing_item_is_named():
    with pytest.raises(AssertionError, match="bias"):
        assert_close({"weight": 1.0}, {"weight": 1.0, "bias": 2.0})
