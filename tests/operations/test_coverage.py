"""A new tensor function needs a record."""

import inspect

import rushlight
from tests.operations.record import Named
from tests.operations.records import OPERATIONS

SETTINGS = {"get_default_dtype", "set_default_dtype"}


def test_every_public_function_has_a_record():
    recorded = set()
    for name in {operation.name for operation in OPERATIONS} - {"operators"}:
        recorded |= {Named(name).of(rushlight), getattr(rushlight.Tensor, name, None)}
    missing = [
        f"{owner.__name__}.{name}"
        for owner in (rushlight, rushlight.Tensor, rushlight.linalg)
        for name, member in vars(owner).items()
        if inspect.isfunction(member) and member.__module__.startswith(("rushlight.core.functions", "rushlight.linalg"))
        if name in getattr(owner, "__all__", [name]) and not name.startswith("_") and name not in SETTINGS
        # A second name for a function, or its in-place twin, shares its record.
        if member not in recorded and getattr(owner, name.removesuffix("_"), None) not in recorded - {None}
    ]
    assert missing == []
