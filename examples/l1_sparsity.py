"""An L1 penalty finds the 10 features of 200 that matter, from 100 examples. An L2 penalty keeps them all.

Run `python l1_sparsity.py`. It writes l1_sparsity.png.
"""

import time

from matplotlib.figure import Figure

import rushlight
import rushlight.nn.functional as F
from rushlight import diagnose, nn, optim

FEATURES, USEFUL, STEPS = 200, 10, 1000
PENALTIES = {
    "no penalty": lambda weight: 0,
    "L2": lambda weight: 0.1 * weight.square().sum(),
    "L1": lambda weight: 0.1 * weight.abs().sum(),
}


def examples(count):
    x = rushlight.randn(count, FEATURES)
    return x, x[:, :USEFUL].sum(1, keepdim=True) + 0.2 * rushlight.randn(count, 1)


def trained(penalty):
    model = nn.Linear(FEATURES, 1, bias=False)
    optimizer = optim.SGD(model.parameters(), 0.1)
    # A weight that L1 holds at zero hops across it by rate × strength, so the rate must end small.
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def loss(output, target):
        return F.mse_loss(output, target) + penalty(model.weight)

    options = {"optimizer": optimizer, "scheduler": schedule, "schedule_every": "step", "progress": False}
    rushlight.fit(model, loss, [train] * STEPS, epochs=1, **options)
    return model


rushlight.manual_seed(0)
train, (x_test, y_test) = examples(100), examples(2000)
figure, sizes, errors, found = Figure((6.4, 3.6), layout="constrained"), {}, {}, {}
axes = figure.subplots()
for name, penalty in PENALTIES.items():
    model = trained(penalty)
    sizes[name], errors[name] = diagnose.weight_sizes(model), F.mse_loss(model(x_test), y_test).item()
    found[name] = (model.weight[0].abs().topk(USEFUL).indices < USEFUL).sum().item()
    print(f"{name}: {sizes[name].headline()}")
    print(f"  Of the {USEFUL} largest, {found[name]} are useful. Test squared error {errors[name]:.3f}.")
    sizes[name].plot(axes)
axes.legend(PENALTIES, loc="center left")
figure.savefig("l1_sparsity.png")
print(f"{time.process_time():.1f} s of processor time")
