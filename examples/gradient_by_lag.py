"""How much of a gradient survives going back through an RNN, an LSTM and a GRU, and what the spectral radius predicts.

The upper row has the default weights. The lower row tries for a long memory: the RNN by a radius above 1, which
saturation defeats, and the others by a gate that starts nearly open.
Run `python gradient_by_lag.py [--quick]`. It writes gradient_by_lag.png.
"""

import sys
import time

from matplotlib.figure import Figure

import rushlight
from rushlight import diagnose, nn

HIDDEN, LAGS = (16, 50) if "--quick" in sys.argv else (64, 100)
INPUTS = 32

rushlight.manual_seed(0)
x = rushlight.randn(LAGS, 16, INPUTS)
layers = {kind.__name__: kind(INPUTS, HIDDEN) for kind in (nn.RNN, nn.LSTM, nn.GRU)}
layers["RNN, radius 1.2"] = nn.RNN(INPUTS, HIDDEN)
nn.init.orthogonal_(layers["RNN, radius 1.2"].weight_hh_l0, gain=1.2)
for kind in nn.LSTM, nn.GRU:
    layer = layers[f"{kind.__name__}, forget bias 3"] = kind(INPUTS, HIDDEN)
    layer.fill_forget_bias_(3.0)

figure, spectra, gradients = Figure((9, 5.4), layout="constrained"), {}, {}
print(f"{'factor per step':20} {'gradient':>9} {'largest':>9} {'radius':>9}  gradient at lag {LAGS}")
for axes, (name, layer) in zip(figure.subplots(2, 3, sharex=True, sharey="row").flat, layers.items()):
    spectrum = spectra[name] = diagnose.jacobian_spectrum(layer, x, largest_only=True)
    gradient = gradients[name] = diagnose.gradient_by_lag(layer, x)
    (norms,) = gradient.norms.values()
    print(f"{name:20} {gradient.rate:9.3f} {spectrum.rate:9.3f} {spectrum.spectral_radius:9.3f}  {norms[-1]:.1e}")
    spectrum.plot(axes)
    gradient.plot(axes)
    axes.set(title=name, ylabel="log10 of size")
    axes.get_legend().remove()
    axes.label_outer()
labels = "the Jacobian's largest singular value", "what the spectral radius predicts", "a random gradient"
figure.legend(axes.lines, labels, loc="outside lower center", ncols=3)
figure.savefig("gradient_by_lag.png")
print(f"{time.process_time():.1f} s of processor time")
