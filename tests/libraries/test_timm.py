"""timm, compared with what it gave on PyTorch."""

import pytest
import timm
import torch
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3

MODELS = ["test_byobnet", "test_convnext", "test_efficientnet_evos", "test_nfnet", "test_resnet", "test_vit3"]


@pytest.mark.parametrize("name", MODELS)
def test_a_training_pass(name, like_pytorch):
    sized = {"img_size": 64} if "vit" in name else {}
    model = timm.create_model(name, num_classes=4, drop_path_rate=0.2, **sized)
    logits = model(torch.randn(4, 3, 64, 64))
    torch.nn.functional.cross_entropy(logits, torch.arange(4)).backward()
    like_pytorch([logits, torch.stack([p.grad.norm() for p in model.parameters()]).norm()], atol=1e-4)


@pytest.mark.parametrize("how", ["hook", "fx"])
def test_features(how, like_pytorch):
    model = timm.create_model("test_resnet", features_only=True, feature_cls=how, out_indices=(1, 3)).eval()
    like_pytorch([model(torch.randn(1, 3, 32, 32)), model.feature_info.channels()])


@pytest.mark.parametrize("name", ["adafactorbv", "adamp", "adan", "adopt", "lamb", "lion", "lookahead_nadamw", "sgdw"])
def test_a_training_loop(name, like_pytorch):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 4, 4), torch.nn.Flatten(), torch.nn.Linear(16, 3))
    optimizer = create_optimizer_v2(model, name, lr=0.01, weight_decay=0.05)
    schedule, average = CosineLRScheduler(optimizer, 8, warmup_t=2, warmup_lr_init=1e-3), ModelEmaV3(model, 0.5)
    for step in range(7):
        x, y = Mixup(0.8, 1.0, num_classes=3)(torch.randn(4, 3, 8, 8), torch.tensor([0, 1, 2, 0]))
        optimizer.zero_grad()
        SoftTargetCrossEntropy()(model(x), y).backward()
        optimizer.step()
        schedule.step(step + 1)
        average.update(model)
    like_pytorch(average.module.state_dict())
