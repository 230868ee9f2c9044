"""Random programs give PyTorch's results, whenever they are read and whether or not they are compiled.

Set RUSHLIGHT_TEST_SEEDS=100:600 for a longer search. A failure prints the program, shrunk.
"""

import pytest

import rushlight
from tests.properties.fence import fenced_memory
from tests.properties.generator import LARGE, ROUND, SMALL, generate
from tests.properties.programs import difference, run, shrink
from tests.support import SEEDS, assert_same, threads


def check_mode(program, mode):
    if (error := difference(program, mode)) is not None:
        small = shrink(program, lambda each: type(difference(each, mode)) is type(error))
        raise AssertionError(f"The {mode} run departs from PyTorch:\n{small}") from difference(small, mode)


@fenced_memory()
def check(program):
    for mode in "plain", "deferred", "compiled":
        check_mode(program, mode)


@pytest.mark.parametrize("seed", SEEDS)
def test_small_shapes(seed):
    check(generate(seed, SMALL))


@pytest.mark.parametrize("sizes", [LARGE, ROUND], ids=["odd", "round"])
@pytest.mark.parametrize("seed", SEEDS)
def test_large_shapes(seed, sizes):
    program = generate(seed, sizes, length=10)
    check(program)
    with threads(1):
        alone = run(program, rushlight)
    with threads(2):
        assert_same(run(program, rushlight), alone)
