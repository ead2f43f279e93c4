"""Small versions of the models that people write, trained for a few steps in both libraries."""

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl


def seeded(T, model):
    """The same weights in both libraries."""
    rng = np.random.default_rng(0)
    for param in model.parameters():
        mean, spread = (0, param[0].numel() ** -0.5) if param.ndim > 1 else (0.5, 0.2)
        param.data.copy_(T.tensor(rng.normal(mean, spread, tuple(param.shape))))
    return model


def train(T, model, optimizer, loss, *shapes):
    rng, losses = np.random.default_rng(1), []
    dtype = next(model.parameters()).dtype
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(loss(*(T.tensor(rng.normal(size=shape)).to(dtype) for shape in shapes)))
        losses[-1].backward()
        optimizer.step()
    model.eval()
    with T.no_grad():
        output = model(T.tensor(rng.normal(size=shapes[0])).to(dtype))
    return repr(model), losses, output, list(model.state_dict().items())


def unet(T, dtype):
    nn, F = T.nn, T.nn.functional

    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, padding_mode="reflect"),
            nn.GroupNorm(2, outputs),
            nn.SiLU(inplace=True),
        )

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList([block(1, 4), block(4, 8), block(8, 8)])
            self.grow = nn.ModuleList([nn.ConvTranspose2d(8, 4, 2, 2), nn.Upsample(None, 2, "bilinear", True)])
            self.up = nn.ModuleList([block(12, 4), block(8, 4)])
            self.head = nn.Conv2d(4, 3, 1)

        def forward(self, x):
            skips = []
            for layer in self.down[:-1]:
                skips.append(layer(x))
                x = F.max_pool2d(skips[-1], 2)
            x = self.down[-1](x)
            for grow, layer, skip in zip(self.grow, self.up, reversed(skips)):
                x = grow(x)
                rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
                x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
                x = layer(T.cat([skip, x], dim=1))
            return self.head(x)

    def loss(x, scores):
        logits, labels = model(x), scores.argmax(1)
        chances, wanted = logits.softmax(1), F.one_hot(labels, 3).permute(0, 3, 1, 2).to(dtype)
        return F.cross_entropy(logits, labels) - 2 * (chances * wanted).sum() / (chances + wanted).sum()

    model = seeded(T, UNet().to(dtype))
    return train(T, model, T.optim.SGD(model.parameters(), 0.05, 0.9), loss, (2, 1, 13, 10), (2, 3, 13, 10))


def mobilenet(T, dtype):
    nn = T.nn

    def unit(inputs, outputs, size=1, stride=1, groups=1, activation=nn.Identity):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation(inplace=True))

    class Inverted(nn.Module):
        def __init__(self, size, stride, activation):
            super().__init__()
            self.wide = unit(4, 12, activation=activation) + unit(12, 12, size, stride, 12, activation)
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 12, 1))
            self.narrow = unit(12, 4)

        def forward(self, x):
            wide = self.wide(x)
            out = self.narrow(wide * nn.functional.relu6(self.gate(wide) + 3, inplace=True) / 6)
            if out.shape == x.shape:
                out += x
            return out

    blocks = Inverted(3, 1, nn.ReLU6), nn.ChannelShuffle(2), Inverted(5, 2, nn.Hardswish)
    model = nn.Sequential(
        unit(3, 4, 3, 2, 1, nn.Hardswish), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    )
    model = seeded(T, model.to(dtype)).to(memory_format=T.channels_last)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)

    def loss(x, scores):
        return criterion(model(x.contiguous(memory_format=T.channels_last)), scores.argmax(1))

    return train(T, model, T.optim.SGD(model.parameters(), 0.05, weight_decay=0.01), loss, (4, 3, 14, 14), (4, 5))


def dcgan(T, dtype):
    nn = T.nn
    generator = nn.Sequential(
        *(nn.ConvTranspose2d(5, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True)),
        *(nn.ConvTranspose2d(8, 8, 4, 2, 1), nn.PReLU(8), nn.PixelShuffle(2), nn.Tanh()),
    )
    critic = nn.Sequential(
        *(nn.Conv2d(2, 4, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Upsample(scale_factor=2), nn.AvgPool2d(2)),
        *(nn.ReflectionPad2d(1), nn.Conv2d(4, 6, 4, 2), nn.InstanceNorm2d(6, affine=True), nn.ELU(inplace=True)),
        *(nn.LayerNorm([6, 3, 3]), nn.Conv2d(6, 1, 3), nn.Flatten(0)),
    )
    seeded(T, nn.ModuleList([generator, critic]).to(dtype))
    critic_optimizer = T.optim.SGD(critic.parameters(), 0.005)

    def loss(noise, real, mix):
        fake = generator(noise)
        between = T.lerp(real, fake.detach(), mix.sigmoid()).requires_grad_()
        scores = critic(between)
        (slopes,) = T.autograd.grad(scores, between, T.ones_like(scores), create_graph=True)
        penalty = (slopes.view(len(slopes), -1).norm(2, dim=1) - 1).pow(2).mean()
        critic.zero_grad()
        (critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty).backward()
        critic_optimizer.step()
        return nn.functional.binary_cross_entropy_with_logits(critic(fake), T.ones_like(scores))

    optimizer = T.optim.SGD(generator.parameters(), 0.05)
    return train(T, generator, optimizer, loss, (3, 5, 1, 1), (3, 2, 12, 12), (3, 1, 1, 1)), list(critic.parameters())


def vision_transformer(T, dtype):
    nn, F = T.nn, T.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.out = nn.RMSNorm(8, 1e-6), nn.Linear(8, 24), nn.Linear(8, 8)
            self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

        def forward(self, x):
            q, k, v = self.qkv(self.norm(x)).reshape(len(x), -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
            x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape))
            return x + self.mlp(x)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.blocks = nn.Conv2d(3, 8, 4, 4), nn.ModuleList([Block(), Block()])
            self.token, self.places = nn.Parameter(T.zeros(1, 1, 8)), nn.Parameter(T.zeros(1, 2, 2, 8))
            self.head = nn.Linear(8, 5)

        def forward(self, x):
            x = self.patches(x)
            x = x + F.interpolate(self.places.permute(0, 3, 1, 2), x.shape[-2:], mode="bicubic", antialias=True)
            x = T.cat([self.token.expand(len(x), -1, -1), x.flatten(2).transpose(1, 2)], 1)
            for block in self.blocks:
                x = block(x)
            return self.head(x[:, 0])

    def loss(x, teacher):
        return F.kl_div(model(x).log_softmax(1), teacher.softmax(1), reduction="batchmean")

    model = seeded(T, Model().to(dtype))
    return train(T, model, T.optim.AdamW(model.parameters(), 0.01, eps=1e-3), loss, (3, 3, 12, 16), (3, 5))


def spatial_transformer(T, dtype):
    nn, F = T.nn, T.nn.functional

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.locate = nn.Sequential(
                nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Softsign(), nn.Flatten(), nn.Linear(18, 6)
            )
            self.read = nn.Conv1d(8, 4, 3, padding="same")

        def forward(self, x):
            grid = F.affine_grid(self.locate(x).view(-1, 2, 3), x.size(), align_corners=False)
            return self.read(F.grid_sample(x, grid, align_corners=False)[:, 0]).permute(2, 0, 1).log_softmax(2)

    def loss(x):
        return F.ctc_loss(model(x), T.tensor([1, 2, 2, 3, 1]), (8, 6), (3, 2))

    model = seeded(T, Model().to(dtype))
    return train(T, model, T.optim.SGD(model.parameters(), 0.01), loss, (2, 1, 8, 8))


MODELS = [unet, mobilenet, dcgan, vision_transformer, spatial_transformer]


@pytest.mark.parametrize("program", MODELS)
def test_training_follows_pytorch(program, backend):
    assert_same(program(tl, tl.float64), program(torch, torch.float64))


@pytest.mark.parametrize("program", MODELS)
@pytest.mark.parametrize("backend", ["numba"], indirect=True)
def test_training_in_float32_follows_pytorch(program, backend):
    assert_same(program(tl, tl.float32), program(torch, torch.float32))
