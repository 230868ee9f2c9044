"""The receptive field grows in proportion to depth, but the part that the gradient uses only as its square root.

A path back through n 3×3 kernels is a random walk with variance 2n/3. Paths of random sign add up to the square root
of their number, which doubles that variance: the gradient's magnitude should have a standard deviation of √(4n/3).
Run `python receptive_field.py [--quick]`. It writes receptive_field.png.
"""

import sys
import time

from matplotlib.figure import Figure

import rushlight
from rushlight import diagnose, nn

DEPTHS, IMAGES = ((6, 24), 8) if "--quick" in sys.argv else ((6, 12, 24), 64)
CHANNELS = 16


def network(depth):
    model = nn.Sequential()
    for _ in range(depth):
        convolution = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        model.extend([convolution, nn.ReLU()])
    return model


rushlight.manual_seed(0)
images = rushlight.randn(IMAGES, CHANNELS, 64, 64)
figure, fields = Figure((10.5, 2.9), layout="constrained"), {}
for axes, depth in zip(figure.subplots(1, len(DEPTHS)), DEPTHS):
    fields[depth] = diagnose.effective_receptive_field(network(depth), images)
    print(f"{depth} layers: {fields[depth]} Theory says {(4 * depth / 3) ** 0.5:.2f}.")
    fields[depth].plot(axes)
    axes.set_title(f"{depth} layers")
    axes.get_legend().set_visible(depth == DEPTHS[0])
figure.savefig("receptive_field.png")
print(f"{time.process_time():.1f} s of processor time")
