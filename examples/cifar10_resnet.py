"""Two results of He et al. (2016) on CIFAR-10.

    python cifar10_resnet.py cifar10.npz            ResNet-20, for which they report a test error of 8.75%
    python cifar10_resnet.py cifar10.npz --depth    56 plain layers fit the training set worse than 56 residual ones

The file holds x_train and x_test as bytes (count, 32, 32, 3), and y_train and y_test. The schedule is one short cycle
in place of the paper's 164 epochs. The last weights are scored once, so nothing is chosen on the test set.
"""

import argparse
import time

import numpy as np

import rushlight
from rushlight import models, nn, optim
from rushlight.data import Compose, Normalize, RandomCrop, RandomHorizontalFlip
from rushlight.train import count_steps, evaluate

BATCH = 128
normalise = Normalize((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
augment = Compose([RandomCrop(32, padding=4), RandomHorizontalFlip(), normalise])


def read(path, split, count=None):
    with np.load(path) as arrays:
        images, labels = arrays[f"x_{split}"][:count], arrays[f"y_{split}"][:count]
    return rushlight.tensor(images.transpose(0, 3, 1, 2)), rushlight.tensor(labels).long()


def trained(depth, data, epochs, lr, smoothing=0.0, plain=False):
    """The network, and the record of its last epoch."""
    rushlight.manual_seed(0)
    model = models.cifar_resnet(depth, plain=plain)
    optimizer = optim.SGD(model.parameters(), lr=lr, momentum=0.9, nesterov=True, weight_decay=5e-4)
    steps = count_steps(data, epochs=epochs, batch_size=BATCH)
    cycle = optim.lr_scheduler.OneCycleLR(
        optimizer, lr, total_steps=steps, pct_start=0.15, anneal_strategy="linear", cycle_momentum=False
    )
    loss = nn.CrossEntropyLoss(label_smoothing=smoothing)
    settings = {"epochs": epochs, "batch_size": BATCH, "scheduler": cycle, "augment": augment, "metrics": ["accuracy"]}
    return model, rushlight.fit(model, loss, data, optimizer=optimizer, **settings)[-1]


def resnet20_error(path, epochs):
    model, _ = trained(20, read(path, "train"), epochs, lr=0.2, smoothing=0.1)
    scores = evaluate(nn.Sequential(normalise, model), nn.CrossEntropyLoss(), read(path, "test"), metrics=["accuracy"])
    print(f"ResNet-20 after {epochs} epochs: test error {1 - scores['accuracy']:.2%} of {scores['examples']:,} images")
    return 1 - scores["accuracy"]


def losses_at_depth(path, epochs):
    data, losses = read(path, "train", 20_000), {}
    for name in "plain", "residual":
        _, last = trained(56, data, epochs, lr=0.05, plain=name == "plain")
        losses[name] = last["loss"]
        print(f"56 {name} layers, epoch {epochs}: training loss {last['loss']:.3f}, accuracy {last['accuracy']:.1%}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--depth", action="store_true", help="compare 56 plain and residual layers on 20,000 images")
    parser.add_argument("--epochs", type=int, help="by default 50, or 3 with --depth")
    options, began = parser.parse_args(), time.perf_counter()
    if options.depth:
        losses = losses_at_depth(options.data, options.epochs or 3)
    else:
        error = resnet20_error(options.data, options.epochs or 50)
    print(f"wall time {time.perf_counter() - began:.0f} s, processor time {time.process_time():.0f} s")
