"""A Wasserstein GAN on a two-dimensional Gaussian. Its gradient penalty needs second derivatives."""

import rushlight
from rushlight import autograd, nn, optim

CENTRE = rushlight.tensor([2.0, -1.0])
BATCH = 128


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 32), nn.LeakyReLU(0.2, inplace=True), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, outputs)
    )


def initialise(module):
    if isinstance(module, nn.Linear):
        nn.init.xavier_normal_(module.weight.data)
        module.bias.data.fill_(0)


def gradient_penalty(critic, real, fake):
    mix = rushlight.rand(real.size(0), 1).expand_as(real)
    between = (mix * real + (1 - mix) * fake).requires_grad_(True)
    scores = critic(between)
    (slopes,) = autograd.grad(scores, between, grad_outputs=rushlight.ones_like(scores), create_graph=True)
    return ((slopes.norm(2, dim=1) - 1) ** 2).mean()


rushlight.manual_seed(0)
generator, critic = network(4, 2).apply(initialise), network(2, 1).apply(initialise)
generator_optimizer = optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.9))
critic_optimizer = optim.Adam(critic.parameters(), lr=5e-3, betas=(0.5, 0.9))

for step in range(600):
    real = CENTRE + 0.5 * rushlight.randn(BATCH, 2)
    fake = generator(rushlight.randn(BATCH, 4)).detach()
    critic.zero_grad()
    distance = critic(real).mean() - critic(fake).mean()
    (0.1 * gradient_penalty(critic, real, fake) - distance).backward()
    critic_optimizer.step()

    if step % 3 == 0:
        generator.zero_grad()
        (-critic(generator(rushlight.randn(BATCH, 4))).mean()).backward()
        generator_optimizer.step()
    if step % 100 == 0:
        print(f"step {step:3d}  critic's distance {distance.item():.3f}")

samples = generator(rushlight.randn(2000, 4)).detach()
error = rushlight.dist(samples.mean(0), CENTRE).item()
print("mean", samples.mean(0), "spread", samples.std(0))
