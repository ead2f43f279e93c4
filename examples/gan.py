"""A Wasserstein GAN with a gradient penalty learns a ring of points. The penalty needs a gradient of a gradient."""

import tensorlite as torch
from tensorlite import Tensor, nn


def network(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Linear(before, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, after))


def ring(count: int) -> Tensor:
    return 2 * nn.functional.normalize(torch.randn(count, 2))


torch.manual_seed(0)
generator, critic = network(8, 2), network(2, 1)
generator_steps, critic_steps = (torch.optim.Adam(each.parameters(), 2e-3, (0.5, 0.9)) for each in (generator, critic))
for step in range(2000):
    real, fake = ring(128), generator(torch.randn(128, 8))
    between = torch.lerp(real, fake.detach(), torch.rand(128, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    critic_steps.zero_grad()
    (critic(fake.detach()).mean() - critic(real).mean() + 0.1 * (slope.norm(dim=1) - 1).square().mean()).backward()
    critic_steps.step()
    if step % 4 == 3:
        generator_steps.zero_grad()
        (-critic(fake).mean()).backward()
        generator_steps.step()

radii = generator(torch.randn(1000, 8)).norm(dim=1)
print(f"radius {radii.mean():.2f} ± {radii.std():.2f}, where the data has 2")
