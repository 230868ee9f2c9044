"""The choice between one thread and all, against a clock that the test turns."""

import pytest

from rushlight.backends.cpu import solo


@pytest.fixture
def run(monkeypatch):
    clock, choice = [0.0], solo.SoloChoice()
    monkeypatch.setattr(solo, "perf_counter", lambda: clock[0])

    def trial(shared, alone):
        """How many of a trial's runs were alone, and whether the next ones will be."""
        ways = []

        def launch(is_alone):
            ways.append(is_alone)
            clock[0] += alone if is_alone else shared

        for _ in range(solo.SHARED_RUNS + solo.SOLO_RUNS):
            assert choice.left <= 0
            choice.try_out(launch)
        assert choice.left == solo.SETTLED
        choice.left = 0
        return sum(ways), choice.alone

    return trial


def test_it_follows_the_faster_way(run):
    assert run(shared=1e-4, alone=2e-4) == (solo.SOLO_RUNS, False)
    assert run(shared=3e-4, alone=2e-4) == (solo.SOLO_RUNS, True)
    assert run(shared=1e-4, alone=2e-4) == (solo.SOLO_RUNS, False)


def test_a_long_plan_never_tries(run):
    assert run(shared=0.01, alone=0.001) == (0, False)
