"""Convolutions follow a shift of their input exactly, until a stride that does not divide the shift, or an edge.

Run `python stride_equivariance.py`. It writes stride_equivariance.png.
"""

import time

from matplotlib.figure import Figure

import rushlight
import rushlight.nn.functional as F
from rushlight import diagnose, nn
from rushlight.tasks.demo import sample


class Network(nn.Module):
    def __init__(self, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1, bias=False)
        self.conv2 = nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.conv3 = nn.Conv2d(16, 16, 3, stride, padding=1, bias=False)
        self.conv4 = nn.Conv2d(16, 16, 3, padding=1, bias=False)

    def forward(self, x):
        for layer in self.conv1, self.conv2, self.conv3:
            x = F.relu(layer(x))
        return self.conv4(x)


images = sample("test")[0][:64]
figure, results = Figure((9, 3.4), layout="constrained"), {}
for axes, (stride, shift) in zip(figure.subplots(1, 3, sharey=True), [(1, 1), (2, 1), (2, 2)]):
    rushlight.manual_seed(0)
    results[stride, shift] = diagnose.equivariance(Network(stride), images, shift)
    title = f"Stride {stride} in conv3, shift {shift}"
    print(title, results[stride, shift], "", sep="\n")
    results[stride, shift].plot(axes)
    axes.set(title=title, ylim=(-0.02, 0.6))
    axes.label_outer()
figure.savefig("stride_equivariance.png")
print(f"{time.process_time():.1f} s of processor time")
