import pytest

import rushlight


def test_a_step_with_mixed_precision_switched_off():
    weight = rushlight.ones(1, requires_grad=True)
    optimizer, scaler = rushlight.optim.SGD([weight], lr=0.25), rushlight.amp.GradScaler(enabled=False)
    with rushlight.autocast("cpu", enabled=False):
        loss = weight.square().sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert weight.item() == 0.5


@pytest.mark.parametrize("name", ["autocast", "GradScaler"])
def test_asking_for_mixed_precision_raises(name):
    with pytest.raises(NotImplementedError, match="enabled=False"):
        getattr(rushlight.amp, name)("cpu")
