"""Noise, squared bias and variance against capacity, for polynomials and for networks that fit 30 noisy points.

Run `python bias_variance.py [--quick]`. It writes bias_variance.png.
"""

import sys
import time

import numpy as np
from matplotlib.figure import Figure

from rushlight import diagnose, nn, optim

QUICK = "--quick" in sys.argv
NOISE = 0.3


def truth(x):
    return np.sin(4 * x)


def noisy(random, count=30):
    x = np.linspace(-1, 1, count, dtype=np.float32)[:, None]
    return x, truth(x) + NOISE * random.standard_normal(x.shape, np.float32)


class Polynomial:
    """Anything with `fit` and `predict` can be measured."""

    def __init__(self, degree):
        self.degree = degree

    def fit(self, x, y):
        self.curve = np.polynomial.Legendre.fit(x[:, 0], y[:, 0], self.degree)

    def predict(self, x):
        return self.curve(x)


def network(width):
    return nn.Sequential(nn.Linear(1, width), nn.Tanh(), nn.Linear(width, 1))


test = noisy(np.random.default_rng(1), 2000)
polynomials = diagnose.bias_variance_sweep(
    Polynomial, range(1, 18, 2), noisy, test, truth=truth, setting="degree", repeats=20 if QUICK else 200
)
networks = diagnose.bias_variance_sweep(
    network,
    [1, 16] if QUICK else [1, 2, 4, 16, 64, 256],
    noisy,
    test,
    truth=truth,
    setting="width",
    repeats=2 if QUICK else 6,
    epochs=200 if QUICK else 400,
    optimizer=lambda parameters, width: optim.Adam(parameters, 0.03),
)

figure = Figure((9, 3.6), layout="constrained")
sweeps = {"Polynomials, by least squares": polynomials, "Networks with one hidden layer": networks}
for axes, (title, sweep) in zip(figure.subplots(1, 2, sharey=True), sweeps.items()):
    print(title, sweep, "", sep="\n")
    sweep.plot(axes)
    axes.set_title(title)
    axes.label_outer()
figure.savefig("bias_variance.png")
print(f"{time.process_time():.1f} s of processor time")
