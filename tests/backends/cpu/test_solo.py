"""The choice between one thread and all, against a clock that the test turns."""

import pytest

from rushlight.backends.cpu import solo


@pytest.fixture
def run(monkeypatch):
    clock, choice = [0.0], solo.SoloChoice()
    monkeypatch.setattr(solo, "perf_counter", lambda: clock[0])

    def period(shared, alone):
        """How many of a period's runs were alone."""
        ways = []

        def launch(is_alone):
            ways.append(is_alone)
            clock[0] += alone if is_alone else shared

        for _ in range(solo.PERIOD):
            choice.run(launch)
        return sum(ways)

    return period


def test_it_follows_the_faster_way(run):
    assert run(shared=1e-4, alone=2e-4) == solo.TRIAL
    assert run(shared=3e-4, alone=2e-4) == solo.PERIOD - solo.TRIAL
    assert run(shared=1e-4, alone=2e-4) == solo.TRIAL


def test_a_long_plan_never_tries(run):
    assert run(shared=0.01, alone=0.001) == 0
