"""Fit a cubic to a sine wave with nothing but tensors, autograd and a hand-written update."""

import math

import rushlight

rushlight.manual_seed(0)
device = rushlight.device("cuda" if rushlight.cuda.is_available() else "cpu")

x = rushlight.linspace(-math.pi, math.pi, 500, device=device)
y = rushlight.sin(x)
powers = x.unsqueeze(-1).pow(rushlight.arange(4))
coefficients = rushlight.randn(4, device=device, requires_grad=True)

for step in range(1500):
    loss = (powers @ coefficients - y).pow(2).mean()
    loss.backward()
    with rushlight.no_grad():
        coefficients -= 5e-3 * coefficients.grad
        coefficients.grad.zero_()
    if step % 300 == 0:
        print(f"step {step:4d}  loss {loss:.4f}")

error = loss.item()
print("sin x is about", " ".join(f"{value:+.3f} x^{power}" for power, value in enumerate(coefficients.tolist())))
