import importlib

import pytest
import torch

import rushlight


@pytest.mark.parametrize("path", ["utils.data", "utils.data.dataloader", "utils.data.dataset", "utils.data.sampler"])
def test_names_are_where_pytorch_has_them(path):
    ours, theirs = (importlib.import_module(f"{package}.{path}") for package in ("rushlight", "torch"))
    shared = [name for name in rushlight.data.__all__ if name in theirs.__all__]
    assert shared
    assert all(getattr(ours, name) is getattr(rushlight.data, name) for name in shared)


def test_the_package_is_reached_without_its_own_import():
    assert rushlight.utils.data.DataLoader.__name__ == torch.utils.data.DataLoader.__name__
