"""torchvision from its ordinary wheel, compared with what it gave on PyTorch with its own C++ operators."""

import copy
import io as streams
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, io, models, ops, transforms, tv_tensors, utils
from torchvision.models import detection
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from torchvision.transforms import v2


def boxes(count, low, high, longest):
    corners = torch.rand(count, 2) * (high - low) + low
    return torch.cat([corners, corners + torch.rand(count, 2) * longest + 0.1], 1)


def digest(x):
    """Sums that change if any value does, or moves."""
    values = x.detach().double().flatten()
    return [x, values.sum(), (values * torch.arange(len(values)).sin()).sum()]


def with_gradients(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    grads = torch.autograd.grad(result, inputs, torch.arange(result.numel()).cos().view(result.shape).to(result.dtype))
    return [digest(x) for x in (result, *grads)]


# The operators


@pytest.mark.parametrize("count", [0, 1, 700])
def test_nms(count, like_pytorch):
    some, scores = boxes(count, 0, 60, 30), torch.randn(count)
    results = [digest(ops.nms(some, scores, threshold)) for threshold in (0, 0.3, 0.7)]
    # Whole numbers give equal scores, boxes of no area, and overlaps that are exactly the threshold.
    results += [digest(ops.nms((some / 5).round(), scores.round(), threshold)) for threshold in (0.2, 1 / 3, 0.5)]
    like_pytorch([results, digest(ops.batched_nms(some, scores, torch.arange(count) % 3, 0.4))], rtol=1e-6)


def test_nms_along_a_chain_in_which_each_box_frees_the_next_but_one():
    chain = torch.arange(600.0)[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 2, 1])
    assert ops.nms(chain, -torch.arange(600.0), 0.2).tolist() == list(range(0, 600, 2))


POOLS = {
    "align": lambda x, rois: ops.roi_align(x, rois, (2, 3), 0.5, 2),
    "align_adaptive": lambda x, rois: ops.roi_align(x, rois, (2, 3), 0.7, aligned=True),
    "pool": lambda x, rois: ops.roi_pool(x, rois, (2, 3), 0.5),
    "ps_align": lambda x, rois: ops.ps_roi_align(x, rois, (2, 3), 0.7),
    "ps_pool": lambda x, rois: ops.ps_roi_pool(x, rois, (2, 3), 0.5),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling_regions(name, like_pytorch):
    """Some regions are partly or wholly outside the image. Rounded inputs have ties, and corners on half pixels."""
    x, rois = torch.randn(2, 12, 9, 11), torch.cat([torch.arange(20)[:, None] % 2, boxes(20, -8, 24, 20)], 1)
    cases = [
        (x, rois),
        (x.double(), rois.double()),
        (x.round(), rois.round() + torch.tensor([0, 0, 0, 1, 1])),
        (x, rois[:0]),
    ]
    like_pytorch([with_gradients(lambda x, rois=rois: POOLS[name](x, rois), x) for x, rois in cases], 1e-4, 2e-4)


@pytest.mark.skipif(torch.__name__ != "tensorlite", reason="the C++ operators read outside their memory")
@pytest.mark.parametrize("name", POOLS)
def test_bad_regions_are_refused(name):
    for rois in ([[2.0, 0, 0, 1, 1]], [[-1.0, 0, 0, 1, 1]], [[0, 0, 0, float("nan"), 1]]):
        with pytest.raises(RuntimeError, match="index among 2 images"):
            POOLS[name](torch.ones(2, 6, 4, 4), torch.tensor(rois))


@pytest.mark.skipif(torch.__name__ != "tensorlite", reason="the C++ operator would need 300 GB")
def test_a_region_far_larger_than_its_image():
    pooled = ops.roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0, 0, 0, 1e5, 1e5]]), 1)
    assert pooled.item() == pytest.approx(16 / 1e10, rel=1e-5, abs=0)


@pytest.mark.parametrize("groups", [1, 2])
def test_deformable_convolution(groups, like_pytorch):
    x, weight, bias = torch.randn(2, 6, 9, 8), torch.randn(4, 6 // groups, 3, 2), torch.randn(4)
    offset, mask = 2 * torch.randn(2, 36, 5, 6), torch.rand(2, 18, 5, 6)

    def convolve(x, offset, weight, bias=None, mask=None):
        return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    plain = torch.nn.functional.conv2d(x, weight, None, (2, 1), (1, 0), (1, 2), groups)
    torch.testing.assert_close(convolve(x, 0 * offset, weight), plain)
    with pytest.raises(RuntimeError, match="offset"):
        convolve(x, offset[..., 1:], weight)
    cases = [(x, offset, weight, bias, mask), (x, offset.round(), weight)]
    like_pytorch([with_gradients(convolve, *inputs) for inputs in cases], 1e-4, 5e-4)


def test_rotated_boxes(like_pytorch):
    some = torch.rand(12, 5) * torch.tensor([20, 20, 20, 20, 720])
    touching = (some / 5).round() * torch.tensor([1, 1, 1, 1, 45])
    like_pytorch([digest(ops.box_iou(x, x[:7], fmt="cxcywhr")) for x in (some, touching)], 1e-4)


def test_operators_under_autocast_and_on_the_meta_device():
    x, rois = torch.randn(1, 2, 6, 6).bfloat16(), [torch.tensor([[0.5, 1, 4, 5]])]
    with torch.autocast("cpu"):
        assert ops.roi_align(x, rois, 2).equal(ops.roi_align(x.float(), rois, 2).bfloat16())
    assert ops.roi_align(x.float().to("meta"), [rois[0].to("meta")], 2).shape == (1, 2, 2, 2)


# Images


def picture():
    return Image.fromarray(np.random.randint(0, 256, (12, 17, 4), np.uint8))


def encoded(image, format, **options):
    image.save(file := streams.BytesIO(), format, **options)
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


def test_png_files_in_every_mode(like_pytorch):
    images = [picture().convert(mode) for mode in ("L", "LA", "RGB", "RGBA")]
    images.append(Image.fromarray(np.random.randint(0, 65536, (5, 7), np.uint16)))
    like_pytorch([digest(io.decode_png(encoded(x, "PNG"), mode)) for x in images for mode in io.ImageReadMode], 1e-6)


def test_other_files_are_what_pillow_reads(tmp_path):
    image, turned = picture().convert("RGB"), Image.Exif()
    turned[0x112] = 6
    for format in ("JPEG", "WEBP", "GIF"):
        image.save(path := tmp_path / f"a.{format}", exif=turned)
        assert io.decode_image(path).equal(transforms.PILToTensor()(Image.open(path).convert("RGB")))
    jpeg = io.read_file(tmp_path / "a.JPEG")
    assert io.decode_jpeg(jpeg, apply_exif_orientation=True).equal(io.decode_jpeg(jpeg).rot90(-1, (1, 2)))
    assert io.decode_gif(encoded(image, "GIF", save_all=True, append_images=[image.rotate(9)])).shape == (2, 3, 12, 17)
    pixels = transforms.PILToTensor()(image)
    assert io.decode_image(io.encode_png(pixels)).equal(pixels)
    assert io.decode_image(io.encode_jpeg(pixels, 60)).equal(io.decode_image(encoded(image, "JPEG", quality=60)))
    for bad in (jpeg[:-200], jpeg[5:], jpeg.float(), encoded(image, "BMP")):
        with pytest.raises(RuntimeError):
            io.decode_image(bad)
    with pytest.raises(RuntimeError, match="No such file"):
        io.read_file(tmp_path / "absent")


# Transforms and models


def test_a_folder_of_images_with_random_transforms(tmp_path, like_pytorch):
    for at in range(6):
        (tmp_path / str(at % 2)).mkdir(exist_ok=True)
        picture().save(tmp_path / str(at % 2) / f"{at}.png")
    steps = [transforms.ToTensor(), transforms.RandomResizedCrop(8), transforms.ColorJitter(0.3, 0.3, 0.3, 0.1)]
    folder = datasets.ImageFolder(tmp_path, transforms.Compose([*steps, transforms.RandomErasing(1)]))
    images, labels = next(iter(DataLoader(folder, 6, shuffle=True)))
    like_pytorch([digest(utils.make_grid(images, 3)), labels], atol=1e-3)


def test_v2_transforms_move_boxes_and_masks_with_the_image(like_pytorch):
    sample = {
        "image": tv_tensors.Image(torch.rand(3, 24, 30)),
        "boxes": tv_tensors.BoundingBoxes(boxes(5, 0, 14, 10), format="XYXY", canvas_size=(24, 30)),
        "mask": tv_tensors.Mask(torch.randint(3, (24, 30), dtype=torch.uint8)),
    }
    steps = [v2.RandomPhotometricDistort(p=1), v2.RandomZoomOut(p=1), v2.RandomHorizontalFlip(1), v2.Resize((20, 28))]
    moved = pickle.loads(pickle.dumps(v2.Compose(steps)(sample)))
    assert [type(x) for x in moved.values()] == [type(x) for x in sample.values()]
    mixed = v2.MixUp(num_classes=3)(torch.rand(4, 1, 2, 2), torch.tensor([0, 1, 2, 0]))
    like_pytorch([[digest(x) for x in moved.values()], moved["boxes"].canvas_size, mixed], atol=1e-3)


SMALL_MODELS = {
    "resnet": lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=4),
    "shufflenet": lambda: models.ShuffleNetV2([2, 1, 1], [8, 16, 16, 32, 32], num_classes=4),
    "swin": lambda: models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=4),
    "vit": lambda: models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=4),
}


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_feature_extraction(name, like_pytorch):
    model, x = SMALL_MODELS[name]().eval(), torch.randn(2, 3, 32, 32)
    names = get_graph_node_names(model, suppress_diff_warning=True)[1]
    extractor = copy.deepcopy(create_feature_extractor(model, names[-3:-1], suppress_diff_warning=True))
    whole = create_feature_extractor(model, {names[-1]: "out"}, suppress_diff_warning=True)
    assert whole(x)["out"].equal(model(x))
    like_pytorch([" ".join(names), " ".join(extractor.state_dict()), extractor(x)], atol=1e-4)


def test_a_detector_trains_and_detects(like_pytorch):
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 8, 8), torch.nn.Tanh())
    backbone.out_channels = 32
    model = detection.FasterRCNN(
        backbone, 3, 64, 64, rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 2.0),)),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 3, 2), box_batch_size_per_image=16, box_detections_per_img=3,
    )  # fmt: skip
    # Padding would give anchors equal scores, and the order of ties in topk is not defined.
    images = [torch.rand(3, 32, 32), torch.rand(3, 48, 48)]
    torch.nn.init.normal_(model.rpn.head.cls_logits.weight)
    losses = model(images, [{"boxes": boxes(2, 0, 10, 25), "labels": torch.tensor([1, 2])} for _ in images])
    sum(losses.values()).backward()
    like_pytorch([losses, backbone[0].weight.grad, model.eval()(images)], atol=1e-4)
