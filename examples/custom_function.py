"""Train a network with binary activations through a hand-written derivative, and watch it with hooks."""

import rushlight
from rushlight import nn


class StraightThroughSign(rushlight.autograd.Function):
    """The sign of x, differentiated as if it were x clipped to [-1, 1]."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return rushlight.sign(x)

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        grad_input = grad_output.clone()
        grad_input[x.abs() > 1] = 0
        return grad_input


class Binarise(nn.Module):
    def forward(self, x):
        return StraightThroughSign.apply(x)


rushlight.manual_seed(0)
points = rushlight.randn(400, 2)
labels = ((points[:, 0] > 0) ^ (points[:, 1] > 0)).float()
model = nn.Sequential(nn.Linear(2, 64), Binarise(), nn.Linear(64, 1))
optimizer = rushlight.optim.Adam(model.parameters(), lr=0.02)
criterion = nn.BCEWithLogitsLoss()

seen = {}
model[1].register_forward_hook(lambda module, inputs, output: seen.update(active=(output > 0).float().mean()))
model[0].weight.register_hook(lambda grad: seen.update(slope=grad.norm()))

for step in range(200):
    optimizer.zero_grad()
    logits = model(points).squeeze(1)
    criterion(logits, labels).backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step:3d}  active units {seen['active']:.0%}  first layer's gradient {seen['slope']:.4f}")

accuracy = ((logits > 0) == labels.bool()).float().mean().item()
print(f"accuracy {accuracy:.1%}")
