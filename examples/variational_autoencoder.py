"""A variational autoencoder for pictures of a blob, with its whole training step compiled."""

import rushlight
import rushlight.nn.functional as F
from rushlight import nn

SIDE, LATENT = 12, 2


def draw_blobs(count):
    grid = rushlight.cartesian_prod(*[rushlight.linspace(0, 1, SIDE)] * 2)
    return rushlight.exp(-30 * (grid - rushlight.rand(count, 1, 2)).square().sum(-1))


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(SIDE * SIDE, 64), nn.ReLU(), nn.Linear(64, 2 * LATENT))
        self.decoder = nn.Sequential(nn.Linear(LATENT, 64), nn.ReLU(), nn.Linear(64, SIDE * SIDE))

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        code = mean + rushlight.exp(0.5 * log_variance) * rushlight.randn_like(mean)
        return self.decoder(code), mean, log_variance


rushlight.manual_seed(0)
model = Autoencoder()
optimizer = rushlight.optim.Adam(model.parameters(), lr=5e-3)


@rushlight.compile
def train_step(pictures):
    logits, mean, log_variance = model(pictures)
    reconstruction = F.binary_cross_entropy_with_logits(logits, pictures, reduction="sum")
    divergence = -0.5 * rushlight.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
    loss = (reconstruction + divergence) / len(pictures)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


for step in range(600):
    loss = train_step(draw_blobs(64))
    if step % 100 == 0:
        print(f"step {step:3d}  negative evidence bound {loss.item():.2f}")

with rushlight.inference_mode():
    pictures = draw_blobs(256)
    error = F.mse_loss(model(pictures)[0].sigmoid(), pictures).item() / pictures.var().item()
print(f"Reconstructions leave {error:.0%} of the variance unexplained.")
