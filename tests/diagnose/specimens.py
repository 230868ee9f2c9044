"""Small models and data that the tests of several measurements share."""

import numpy as np
import torch

import rushlight
from rushlight import nn


class Net(nn.Module):
    """A hand-written model: `function(self, *inputs)` over the given members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def mlp(library=nn):
    return library.Sequential(library.Linear(4, 8), library.Tanh(), library.Linear(8, 3))


def with_torch_twin():
    model, twin = mlp(), mlp(torch.nn)
    twin.load_state_dict({name: torch.tensor(value.numpy()) for name, value in model.state_dict().items()})
    return model, twin


def classes(count=16):
    x = np.random.randn(count, 4).astype(np.float32)
    return rushlight.tensor(x), rushlight.tensor(x[:, :3].argmax(1))


def as_torch(batch):
    return [torch.tensor(field.numpy()) for field in batch]
