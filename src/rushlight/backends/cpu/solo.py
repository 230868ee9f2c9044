"""Whether a short plan runs sooner on one thread. Results are the same either way, so this is simply measured.

It depends on whether the cores share a cache and on whether the workers are awake, both of which change.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from time import perf_counter

PERIOD = 512  # runs from one trial to the next
TRIAL = 4  # runs each way; the first finds its data in the wrong caches
LONGEST = 1e-3  # seconds; a longer plan gains from threads in any case


class SoloChoice:
    def __init__(self) -> None:
        self.alone = False
        self.runs = 0
        self.best = [inf, inf]  # in this trial, shared and alone

    def run(self, launch: Callable[[bool], None]) -> None:
        """Call `launch(alone)`."""
        turn, self.runs = self.runs, (self.runs + 1) % PERIOD
        if turn >= 2 * TRIAL:
            return launch(self.alone)
        if turn == 0:
            self.best = [inf, inf]
        alone, start = turn >= TRIAL and self.best[False] < LONGEST, perf_counter()
        launch(alone)
        self.best[alone] = min(self.best[alone], perf_counter() - start)
        self.alone = self.best[True] < self.best[False]
