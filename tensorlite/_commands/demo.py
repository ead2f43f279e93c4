"""Train a small CNN on scikit-learn's 8x8 handwritten digits, and test it on images that it has not seen."""

from __future__ import annotations

import logging
import math

from .. import _dtypes, nn, optim
from .._api import randperm, tensor
from .._core.generator import manual_seed
from .._core.modes import no_grad
from ..backends._selection import get_backend
from ..nn import functional as F
from ..utils import ClassificationMeter

BATCH_SIZE = 64
PEAK_LEARNING_RATE = 3e-3


def _model() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(64 * 4 * 4, 10)),
    )


def run(epochs: int, seed: int) -> None:
    try:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm
    except ModuleNotFoundError as error:
        raise SystemExit(f"The demo needs {error.name}. In the project's folder, run: pip install '.[demo]'") from None

    digits = load_digits()
    split = train_test_split(
        digits.images[:, None] / 16, digits.target, test_size=0.2, random_state=0, stratify=digits.target
    )
    train_images, test_images = (tensor(part, dtype=_dtypes.float32) for part in split[:2])
    train_labels, test_labels = (tensor(part, dtype=_dtypes.int64) for part in split[2:])
    print(f"training on {len(train_images)} digits and testing on {len(test_images)}, with {get_backend().name}")

    manual_seed(seed)
    model, meter = _model(), ClassificationMeter()
    optimizer = optim.AdamW(model.parameters())
    steps = epochs * math.ceil(len(train_images) / BATCH_SIZE)
    log = logging.getLogger("tensorlite")  # says when a kernel is being compiled
    log.setLevel(logging.INFO)
    with logging_redirect_tqdm([log]), tqdm(total=steps, unit="batch") as progress:
        for epoch in range(epochs):
            meter.reset()
            for batch in randperm(len(train_images)).split(BATCH_SIZE):
                optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * (1 - progress.n / steps)
                logits, labels = model(train_images[batch]), train_labels[batch]
                loss = F.cross_entropy(logits, labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                meter.update(logits, labels, loss)
                progress.set_postfix(
                    epoch=epoch + 1, loss=f"{meter.loss:.3f}", accuracy=f"{meter.accuracy:.1%}", refresh=False
                )
                progress.update()
        meter.reset()
        with no_grad():
            meter.update(model.eval()(test_images), test_labels)
    print(f"test accuracy {meter.accuracy:.1%}")
