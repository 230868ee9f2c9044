"""Index maps, against visiting every point."""

from itertools import product
from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rushlight.graph import affine

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
shapes = st.lists(st.integers(1, 4), max_size=4).map(tuple)
numbers = st.integers(-5, 5)


def several(strategy, count):
    return st.tuples(*[strategy] * count)


def indices(space, rank):
    entries = st.tuples(numbers, several(numbers, len(space)))
    return several(entries.map(lambda drawn: affine.entry(space, drawn[0], enumerate(drawn[1]))), rank)


def orders(shape):
    return st.permutations(range(len(shape))).map(tuple)


@st.composite
def reshapes(draw):
    """Two shapes of one size."""
    factors = draw(st.lists(st.sampled_from([1, 2, 2, 3]), min_size=1, max_size=5))

    def grouped(factors):
        cuts = sorted(draw(st.lists(st.integers(0, len(factors)), max_size=3)))
        return tuple(prod(factors[start:end]) for start, end in zip([0, *cuts], [*cuts, None]))

    return grouped(factors), grouped(draw(st.permutations(factors)))


def points(space):
    return list(product(*map(range, space)))


def at(index, point):
    return tuple(offset + sum(step * point[axis] for axis, step in terms) for offset, terms in index)


def address(strides, point):
    return sum(stride * position for stride, position in zip(strides, point, strict=True))


def addresses(shape, strides):
    return [address(strides, point) for point in points(shape)]


@quick
@given(shapes, shapes, st.data())
def test_composing_is_applying_one_map_after_the_other(space, middle, data):
    first, second = data.draw(indices(middle, 2)), data.draw(indices(space, len(middle)))
    both = affine.compose(first, second)
    assert all(at(both, point) == at(first, at(second, point)) for point in points(space))
    # Equal maps must compare equal, for that is how repeated reads are found.
    assert both == tuple(affine.entry(space, *each) for each in both)
    assert affine.compose(both, affine.identity(space)) == both


@quick
@given(shapes, several(numbers, 3), st.data())
def test_locating_gives_every_address(space, strides, data):
    index = data.draw(indices(space, 3))
    start, steps = affine.locate(index, strides, len(space))
    assert all(start + address(steps, point) == address(strides, at(index, point)) for point in points(space))


@quick
@given(shapes, st.data())
def test_bounds_are_reached_and_never_passed(space, data):
    index = data.draw(indices(space, 2))
    reached = zip(*[at(index, point) for point in points(space)])
    assert affine.bounds(index, space) == tuple((min(axis), max(axis)) for axis in reached)


@quick
@given(shapes, st.data())
def test_broadcasting_agrees_with_numpy(space, data):
    shape = tuple(data.draw(st.sampled_from([1, size])) for size in space[data.draw(st.integers(0, len(space))) :])
    values, index = np.arange(prod(shape)).reshape(shape), affine.broadcasting(shape, space)
    assert [values[at(index, point)] for point in points(space)] == np.broadcast_to(values, space).ravel().tolist()


@quick
@given(shapes, st.data())
def test_dense_strides_fill_memory_in_their_order(shape, data):
    order = data.draw(orders(shape))
    strides = affine.dense(shape, order)
    assert addresses(*([each[axis] for axis in order] for each in (shape, strides))) == list(range(prod(shape)))
    assert affine.dense(shape, affine.order_of(strides)) == strides


@quick
@given(reshapes())
def test_both_sides_of_a_reshape_meet_at_the_same_element(pair):
    merged, *maps = affine.regroup(*pair)
    for shape, index in zip(pair, maps):
        assert [at(index, point) for point in points(shape)] == points(merged)


@quick
@given(reshapes(), st.data())
def test_a_reshape_moves_no_data_exactly_when_some_strides_describe_it(pair, data):
    source, target = pair
    steps = data.draw(several(st.sampled_from([1, 1, 1, 1, 2, -1, 0]), len(source)))
    order = data.draw(st.none() | orders(source))
    strides = tuple(stride * step for stride, step in zip(affine.dense(source, order), steps))
    wanted = addresses(source, strides)
    only_candidate = tuple(wanted[distance] for distance in affine.dense(target))
    expected = only_candidate if addresses(target, only_candidate) == wanted else None
    assert affine.reshaped_strides(source, strides, target) == expected


def test_an_empty_tensor_takes_any_empty_shape():
    assert affine.reshaped_strides((3, 0), (1, 3), (0, 5)) == affine.dense((0, 5))
