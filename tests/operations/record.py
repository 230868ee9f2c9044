"""How an operation is described, once, for the generic tests to cross with sizes, types and layouts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

# A sample's shape is spelt in letters: a, b, c for tensors; m, k, n for matrices; l for vectors. A digit is itself.
ODD = {"a": 3, "b": 5, "c": 19, "m": 7, "k": 5, "n": 19, "l": 37}
LARGE = {"a": 67, "b": 33, "c": 61, "m": 259, "k": 193, "n": 301, "l": 100_003}
ONES = dict.fromkeys(ODD, 1)
NO_ROWS = ODD | {"a": 0, "m": 0, "l": 0}
NO_COLUMNS = ODD | {"b": 0, "k": 0}


@dataclass(frozen=True)
class Sample:
    """An input of the type under test, uniform between two bounds."""

    letters: str
    low: float = -2.0
    high: float = 2.0

    def shape(self, sizes):
        return tuple(sizes[letter] if letter in sizes else int(letter) for letter in self.letters)

    def draw(self, rng, sizes, dtype):
        if dtype.startswith("float"):
            return rng.uniform(self.low, self.high, self.shape(sizes)).astype(dtype)
        if dtype == "bool":
            return rng.random(self.shape(sizes)) < (0.5 if self.low <= 0 else 1)
        low = 1 if self.low > 0 else 0 if dtype == "uint8" else -9
        return rng.integers(low, 10, self.shape(sizes)).astype(dtype)


@dataclass(frozen=True)
class Ties(Sample):
    """Few distinct values, so that many are equal."""

    def draw(self, rng, sizes, dtype):
        return rng.integers(-2, 3, self.shape(sizes)).astype(dtype)


@dataclass(frozen=True)
class Sorted(Sample):
    def draw(self, rng, sizes, dtype):
        return np.sort(super().draw(rng, sizes, dtype))


@dataclass(frozen=True)
class Mask(Sample):
    def draw(self, rng, sizes, dtype):
        return rng.random(self.shape(sizes)) < 0.5


@dataclass(frozen=True)
class Index(Sample):
    """Positions along the axis whose letter is `into`. Distinct ones differ along the axis `distinct`."""

    into: str = "b"
    distinct: int | None = None

    def draw(self, rng, sizes, dtype):
        shape, (bound,) = self.shape(sizes), Sample(self.into).shape(sizes)
        if self.distinct is None:
            return rng.integers(max(bound, 1), size=shape)
        whole = tuple(max(bound, size) if axis == self.distinct else size for axis, size in enumerate(shape))
        return rng.random(whole).argsort(self.distinct).take(range(shape[self.distinct]), self.distinct)


@dataclass(frozen=True)
class Named:
    """An attribute of the library, such as a dtype or a function in a submodule."""

    path: str

    def of(self, library):
        return reduce(getattr, self.path.split("."), library)


@dataclass(frozen=True)
class Operation:
    name: str
    arguments: tuple
    keywords: dict
    function: Callable | None = None  # of the library and the arguments; by default the library's `name`

    def samples(self):
        found = []
        _substitute([self.arguments, self.keywords], Sample, found.append)
        return found

    def bound(self, library, tensors):
        """The arguments and keywords, with `tensors` in place of the samples."""
        remaining = iter(tensors)
        named = _substitute([self.arguments, self.keywords], Named, lambda name: name.of(library))
        return _substitute(named, Sample, lambda sample: next(remaining))

    def __call__(self, library, tensors):
        arguments, keywords = self.bound(library, tensors)
        if self.function is not None:
            return self.function(library, *arguments, **keywords)
        return Named(self.name).of(library)(*arguments, **keywords)


def _substitute(value, kind, replacement):
    if isinstance(value, kind):
        return replacement(value)
    if isinstance(value, list | tuple):
        return type(value)([_substitute(item, kind, replacement) for item in value])
    if isinstance(value, dict):
        return {key: _substitute(item, kind, replacement) for key, item in value.items()}
    return value


def call(name, /, *arguments, **keywords):
    """`library.name(*arguments, **keywords)`. A name such as `Tensor.view` is a method."""
    return Operation(name, arguments, keywords)


def each(names, /, *arguments, **keywords):
    return [call(name, *arguments, **keywords) for name in names.split()]


def custom(name, function, *arguments):
    return Operation(name, arguments, {}, function)
