"""The scale of outputs and gradients through a deep ReLU network, under He, Xavier and constant initialisation.

Run `python initialisation.py [--quick]`. It writes initialisation.png.
"""

import sys
import time
from functools import partial

from matplotlib.figure import Figure

import rushlight
import rushlight.nn.functional as F
from rushlight import diagnose, nn, optim
from rushlight.tasks.demo import sample

DEPTH, EPOCHS = (8, 1) if "--quick" in sys.argv else (20, 10)
WIDTH = 128
SCHEMES = {  # with the factor that each should give from one hidden layer to the next
    "He": (nn.init.kaiming_normal_, 1.0),
    "Xavier": (nn.init.xavier_normal_, 0.5**0.5),
    "Constant 0.01": (partial(nn.init.constant_, val=0.01), 0.01 * WIDTH),
}


class Network(nn.Module):
    def __init__(self, initialise):
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(WIDTH if at else 784, WIDTH) for at in range(DEPTH))
        self.head = nn.Linear(WIDTH, 10)
        for layer in (*self.hidden, self.head):
            initialise(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x):
        x = x.flatten(1)
        for layer in self.hidden:
            x = F.relu(layer(x))
        return self.head(x)


train, (x_test, y_test) = sample("train"), sample("test")
figure, factors, identical = Figure((10, 3.8), layout="constrained"), {}, {}
for axes, (name, (initialise, expected)) in zip(figure.subplots(1, 3, sharey=True), SCHEMES.items()):
    rushlight.manual_seed(0)
    model = Network(initialise)
    scales = diagnose.layer_scales(model, F.cross_entropy, train)
    factors[name] = (scales.layers[DEPTH - 1].rms / scales.layers[0].rms) ** (1 / (DEPTH - 1))
    scales.plot(axes)
    axes.set_title(name)
    axes.label_outer()

    optimizer = optim.SGD(model.parameters(), 0.01)
    rushlight.fit(model, F.cross_entropy, train, optimizer=optimizer, epochs=EPOCHS, batch_size=50, progress=False)
    identical[name] = diagnose.unit_health(model, x_test).identical
    accuracy = (model(x_test).argmax(1) == y_test).float().mean().item()
    print(f"{name}: outputs change by {factors[name]:.3f} a layer; theory says {expected:.3f}.\n  {scales.headline()}")
    print(f"  After training, {identical[name]:.1%} of the units are copies, and the accuracy is {accuracy:.1%}.")
figure.savefig("initialisation.png")
print(f"{time.process_time():.1f} s of processor time")
