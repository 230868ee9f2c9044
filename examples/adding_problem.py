"""The adding problem: add the two marked numbers of a long sequence. Always guessing 1 gives a squared error of 1/6.

A gated layer learns to carry a number across the gap; a plain one loses the gradient on the way.
Run `python adding_problem.py [LENGTH [STEPS]]`.
"""

import sys

import rushlight
import rushlight.nn.functional as F
from rushlight import models, nn

HIDDEN, BATCH = 64, 64


def examples(count, length):
    """One mark falls in each half."""
    numbers, places = rushlight.rand(count, length), rushlight.arange(length)
    first, second = rushlight.randint(length // 2, (count, 1)), rushlight.randint(length // 2, length, (count, 1))
    marks = ((places == first) | (places == second)).float()
    return rushlight.stack([numbers, marks], 2), (numbers * marks).sum(1, keepdim=True)


def squared_error(kind, length, steps):
    """Train a layer of this kind, and score it on new sequences."""
    rushlight.manual_seed(0)
    layer = kind(2, HIDDEN, batch_first=True)
    if kind is not nn.RNN:
        layer.fill_forget_bias_(3.0)
    if kind is nn.LSTM:  # a cell that keeps much must also take in little, or it saturates
        nn.init.constant_(layer.bias_ih_l0[:HIDDEN], -3.0)
    model = models.SequenceClassifier(layer, 1)
    optimizer = rushlight.optim.Adam(model.parameters())
    schedule = rushlight.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)

    @rushlight.compile
    def learn():
        x, total = examples(BATCH, length)
        optimizer.zero_grad()
        F.mse_loss(model(x), total).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    for _ in range(steps):
        learn()
        schedule.step()
    x, total = examples(2000, length)
    with rushlight.no_grad():
        return F.mse_loss(model(x), total).item()


def main(length=200, steps=1500):
    for kind in nn.GRU, nn.LSTM, nn.RNN:
        print(f"{kind.__name__:4}  squared error {squared_error(kind, length, steps):.5f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
