"""Classify a photograph with the published weights timm/resnet18.a1_in1k.

Needs: pip install huggingface_hub safetensors pillow. It is PyTorch code, so start it with python -m tensorlite run.
"""

import argparse

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shrink = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)] if stride > 1 else []
        self.downsample = nn.Sequential(*shrink)

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act": nn.ReLU()}
    layers["shrink"] = nn.MaxPool2d(3, 2, 1)
    for number, width in enumerate([64, 128, 256, 512], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return model.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--logits", help="also save the logits to this .npy file")
    args = parser.parse_args()
    picture = ImageOps.fit(ImageOps.exif_transpose(Image.open(args.image)).convert("RGB"), (224, 224))
    pixels = (torch.tensor(np.array(picture)) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    with torch.inference_mode():
        logits = resnet18()(pixels.permute(2, 0, 1)[None])[0]
    for share, label in zip(*logits.softmax(0).topk(3)):
        print(f"ImageNet class {label}: {share:.1%}")
    if args.logits:
        np.save(args.logits, logits.numpy())
