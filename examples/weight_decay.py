"""An L2 penalty and weight decay are one thing under SGD, and two under Adam.

Adam divides the penalty's gradient by each weight's own gradient scale, so a weight that the data hardly touch is
driven to zero even by a weak penalty. AdamW shrinks all weights by the same factor.
Run `python weight_decay.py [--quick]`. It writes weight_decay.png.
"""

import sys
import time

from matplotlib.figure import Figure

import rushlight
import rushlight.nn.functional as F
from rushlight import diagnose, nn, optim
from rushlight.tasks.demo import sample

QUICK = "--quick" in sys.argv
(x, y), (x_test, y_test) = sample("train"), sample("test")


def decaying_sgd(parameters, rate, weight_decay):
    """SGD that shrinks the weights directly, as AdamW does. `optim.SGD`'s own decay is the penalty's gradient."""
    parameters = list(parameters)

    @rushlight.no_grad()
    def shrink(*_):
        for parameter in parameters:
            parameter.mul_(1 - rate * weight_decay)

    optimizer = optim.SGD(parameters, rate)
    optimizer.register_step_pre_hook(shrink)
    return optimizer


def trained(kind, rate, *, penalty=0.0, decay=0.0, epochs=10 if QUICK else 30):
    rushlight.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))

    def loss(output, target):
        return F.cross_entropy(output, target) + penalty / 2 * sum(each.square().sum() for each in model.parameters())

    optimizer = kind(model.parameters(), rate, weight_decay=decay)
    rushlight.fit(model, loss, (x, y), optimizer=optimizer, epochs=epochs, batch_size=100, progress=False)
    return model


distances = {}
for name, kind, rate in ("SGD", decaying_sgd, 0.1), ("Adam", optim.AdamW, 0.003):  # without decay, AdamW is Adam
    pair = trained(kind, rate, penalty=0.01, epochs=1), trained(kind, rate, decay=0.01, epochs=1)
    penalised, decayed = (nn.utils.parameters_to_vector(model.parameters()) for model in pair)
    distances[name] = ((penalised - decayed).norm() / decayed.norm()).item()
    print(f"{name}: penalty and decay of 0.01 give weights that differ by {distances[name]:.2g} of their norm")

figure, sizes = Figure((9, 3.6), layout="constrained"), {}
sweeps = {"Adam with L2": ("penalty", [0, 1e-4, 1e-3, 1e-2]), "AdamW": ("decay", [0, 0.1, 0.3, 1])}
for axes, (title, (option, strengths)) in zip(figure.subplots(1, 2, sharex=True, sharey=True), sweeps.items()):
    strengths = strengths[2:3] if QUICK else strengths
    for strength in strengths:
        model = trained(optim.AdamW, 0.003, **{option: strength})
        accuracy = (model(x_test).argmax(1) == y_test).float().mean().item()
        found = sizes[title, strength] = diagnose.weight_sizes(model)
        print(f"{title:12} {strength:<6}  rms {found.rms:.3f}  near zero {found.small:5.1%}  accuracy {accuracy:.1%}")
        found.plot(axes)
    axes.set_title(title)
    axes.label_outer()
    axes.legend([f"λ = {strength}" for strength in strengths])
figure.savefig("weight_decay.png")
print(f"{time.process_time():.1f} s of processor time")
