"""Small models that between them use the GPU's kernels, written for either library."""

import numpy as np

_rng = np.random.default_rng(0)
IMAGES = _rng.normal(size=(4, 3, 8, 8)).astype("float32"), np.array([0, 1, -100, 4])
WORDS = _rng.integers(0, 20, (4, 6)), np.array([0, 1, 2, 4])


def convnet(T):
    nn = T.nn
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.ConvTranspose2d(8, 8, 2, 2, groups=2), nn.GroupNorm(2, 8), nn.SiLU(), nn.AvgPool2d(4), nn.Flatten(),
        nn.Linear(32, 5),
    )  # fmt: skip


def _on_words(T, layer, **options):
    class Model(T.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer, self.head = (
                T.nn.Embedding(20, 8, padding_idx=0, **options),
                layer,
                T.nn.Linear(8, 5),
            )

        def forward(self, words):
            x = self.layer(self.table(words))
            return self.head((x[0] if isinstance(x, tuple) else x).mean(1))

    return Model()


MODELS = {
    "convnet": (convnet, IMAGES),
    "transformer": (
        lambda T: _on_words(T, T.nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)),
        WORDS,
    ),
    "lstm": (lambda T: _on_words(T, T.nn.LSTM(8, 4, batch_first=True, bidirectional=True)), WORDS),
    "sparse gru": (lambda T: _on_words(T, T.nn.GRU(8, 8, batch_first=True), sparse=True), WORDS),
}


def train(T, model, batch, device, half=None):
    """The losses of a few steps."""
    sparse = getattr(getattr(model, "table", None), "sparse", False)
    options = {"lr": 0.01, "eps": 1e-3}
    optimizer = T.optim.SGD(model.parameters(), 0.1) if sparse else T.optim.AdamW(model.parameters(), **options)
    losses = []
    for _ in range(3):
        x, labels = (T.tensor(each).to(device) for each in batch)
        with T.autocast(T.device(device).type, half, enabled=half is not None):
            loss = T.nn.functional.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        if not sparse:
            T.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.detach())
    return T.stack(losses)
