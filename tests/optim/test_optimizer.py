import copy
import pickle
from collections import defaultdict

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rushlight
from rushlight import optim
from tests.optim.problem import parameters, stepper, train, values


def both_ways(scenario):
    """`scenario(lib, prepare)` must give PyTorch's result, plain and compiled."""
    expected = scenario(torch, lambda step: step)
    assert_allclose(scenario(rushlight, lambda step: step), expected, rtol=1e-9)
    assert_allclose(scenario(rushlight, rushlight.compile), expected, rtol=1e-9)


CHANGES = {
    "add a group": lambda o, params: o.add_param_group({"params": params[2], "lr": 0.2}),
    "append a parameter": lambda o, params: o.param_groups[0]["params"].append(params[2]),
    "freeze": lambda o, params: params[0].requires_grad_(False),
    "stop momentum": lambda o, params: o.param_groups[0].update(momentum=0),
    "start decay": lambda o, params: o.param_groups[0].update(weight_decay=0.5),
    "start dampening": lambda o, params: o.param_groups[0].update(dampening=0.5),
    "switch to Nesterov": lambda o, params: o.param_groups[0].update(nesterov=True),
    "clear the state": lambda o, params: o.state.clear(),
    "replace the state": lambda o, params: setattr(o, "state", defaultdict(dict)),
    "zero a buffer": lambda o, params: o.state[params[0]]["momentum_buffer"].zero_(),
    "replace a buffer": lambda o, params: o.state[params[0]].update(momentum_buffer=params[0].detach() * 2),
    "reload": lambda o, params: o.load_state_dict(copy.deepcopy(o.state_dict())),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_steps_are_followed(change):
    def scenario(lib, prepare):
        params = parameters(lib)
        optimizer = lib.optim.SGD(params[:2], lr=0.05, momentum=0.9)

        def between(number):
            if number == 2:
                CHANGES[change](optimizer, params)
            optimizer.param_groups[0]["lr"] *= 0.9

        return train(lib, prepare(stepper(optimizer, params)), params, range(6), between)

    both_ways(scenario)


def test_groups_have_their_own_options_and_a_tensor_can_be_the_rate():
    def scenario(lib, prepare):
        params = parameters(lib)
        rate = lib.tensor(0.25, dtype=lib.float64)
        groups = [{"params": params[:1], "weight_decay": 0}, {"params": params[1:], "lr": rate, "betas": (0.5, 0.6)}]
        optimizer = lib.optim.AdamW(groups, lr=0.01, weight_decay=0.2)
        scheduler = lib.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        return train(lib, prepare(stepper(optimizer, params)), params, range(6), lambda _: scheduler.step())

    both_ways(scenario)


def test_parameters_that_share_memory_get_both_updates():
    def scenario(lib, prepare):
        (first,) = parameters(lib, shapes=[(3, 5)])
        params = [first, lib.nn.Parameter(first.data.t())]
        return train(lib, prepare(stepper(lib.optim.SGD(params, lr=0.05), params)), params, range(3))

    both_ways(scenario)


def handwritten(lib, counter):
    class Handwritten(lib.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1, "beta": 0.9})
            self.steps = 0

        def count(self, state):
            if counter == "number":
                state["step"] = state.get("step", 0) + 1
                return state["step"]
            if counter == "list":
                state.setdefault("seen", []).append(None)
                return len(state["seen"])
            if counter == "attribute":
                self.steps += 1
                return self.steps
            return 1

        @lib.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if len(state) == 0:
                        state["mean"] = lib.zeros_like(p)
                    state["mean"].mul_(group["beta"]).add_(p.grad, alpha=1 - group["beta"])
                    p.add_(state["mean"], alpha=-group["lr"] / self.count(state))

    return Handwritten


@pytest.mark.parametrize("counter", ["number", "list", "attribute", None])
def test_a_subclass_written_for_pytorch_stays_right(counter):
    def scenario(lib, prepare):
        params = parameters(lib)
        optimizer = handwritten(lib, counter)(params)
        scheduler = lib.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
        return train(lib, prepare(stepper(optimizer, params)), params, range(10), lambda _: scheduler.step())

    both_ways(scenario)


def test_a_subclass_with_only_tensors_in_its_state_is_replayed():
    params = parameters(rushlight)
    step = rushlight.compile(stepper(handwritten(rushlight, None)(params), params))
    train(rushlight, step, params, range(10))
    assert step.traces == 2  # the first one made the state


def test_a_rate_that_is_set_inside_the_step_is_followed():
    def scenario(lib, prepare):
        params = parameters(lib)
        optimizer = lib.optim.SGD(params, lr=0.1)
        inner = stepper(optimizer, params)

        def step(target):
            optimizer.param_groups[0]["lr"] *= 0.5
            inner(target)
            optimizer.param_groups[0]["lr"] *= 1.5

        return train(lib, prepare(step), params, range(5))

    both_ways(scenario)


def test_closures_hooks_and_zeroed_gradients():
    def scenario(lib, prepare):
        params, calls = parameters(lib), []
        optimizer = lib.optim.Adam(params, lr=0.1)

        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = sum((p * p).sum() for p in params)
            loss.backward()
            return loss

        step = prepare(lib.no_grad()(lambda: optimizer.step(closure)))
        losses = [step().item() for _ in range(2)]
        with (
            optimizer.register_step_pre_hook(lambda *_: calls.append(1)),
            optimizer.register_step_post_hook(lambda *_: calls.append(2)),
        ):
            losses += [step().item() for _ in range(3)]
        return [*losses, step().item(), *calls]

    both_ways(scenario)


def test_state_dict_has_pytorchs_layout():
    def layout(lib):
        a, b, c = params = parameters(lib)
        optimizer = lib.optim.Adam([{"params": [("a", a)]}, {"params": [("b", b), ("c", c)], "lr": 0.5}])
        train(lib, stepper(optimizer, [a, c]), params, range(1))
        state = optimizer.state_dict()
        return state["param_groups"], {position: list(entry) for position, entry in state["state"].items()}

    assert layout(rushlight) == layout(torch)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda optimizer: pickle.loads(pickle.dumps(optimizer))])
def test_a_copy_goes_on_alone(duplicate):
    params = parameters(rushlight)
    optimizer = optim.Adam(params, lr=0.1)
    train(rushlight, stepper(optimizer, params), params, range(2))
    twin = duplicate(optimizer)
    twins = twin.param_groups[0]["params"]
    expected = train(rushlight, stepper(optimizer, params), params, range(2))
    assert_array_equal(train(rushlight, stepper(twin, twins), twins, range(2)), expected)


def test_loaded_state_is_a_copy():
    params = parameters(rushlight)
    source, target = optim.Adam(params), optim.Adam(params)
    train(rushlight, stepper(source, params), params, range(1))
    target.load_state_dict(source.state_dict())
    before = values(source.state[params[0]].values())
    train(rushlight, stepper(target, params), params, range(1))
    assert_array_equal(values(source.state[params[0]].values()), before)


def test_state_that_does_not_fit_is_refused_whole():
    params = parameters(rushlight)
    source = optim.Adam(params, lr=0.5, weight_decay=0.1)
    train(rushlight, stepper(source, params), params, range(1))
    for target, message in [
        (optim.Adam(params[:2]), r"groups of \[3\] parameters, but the optimizer's have \[2\]"),
        (optim.Adam(params[::-1]), r"'exp_avg' of parameter 0 has shape \(3, 5\)"),
        (optim.SGD(params), "SGD did not save it"),
        (optim.AdamW(params), "Use Adam"),
    ]:
        with pytest.raises(ValueError, match=message):
            target.load_state_dict(source.state_dict())
        assert not target.state and target.param_groups[0]["lr"] == 1e-3


def test_bad_parameters_are_refused():
    a, b, _ = parameters(rushlight)
    for given, error, message in [
        (a, TypeError, "not one tensor"),
        (rushlight.nn.Linear(2, 2), TypeError, r"\.parameters\(\)"),
        (iter([]), ValueError, "empty parameter list"),
        ({a, b}, TypeError, "order"),
        ([a * 2], ValueError, "non-leaf"),
        ([a, 3], TypeError, "only optimize tensors"),
        ([{"parameters": [a]}], TypeError, "key 'params'"),
        ([{"params": [a]}, {"params": [b, a]}], ValueError, "more than one"),
    ]:
        with pytest.raises(error, match=message):
            optim.SGD(given)
    with pytest.warns(UserWarning, match="twice"):
        optim.SGD([a, a])
