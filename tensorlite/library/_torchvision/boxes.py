"""Overlaps between boxes."""

from __future__ import annotations

import math

from ... import _dtypes
from ..._api import cat, maximum, minimum, stack
from ..._core.tensor import Tensor

_BLOCK = 256  # boxes that nms settles among themselves at a time
_PAIRS = 1 << 15  # pairs of rotated boxes at a time, each of which needs some hundreds of numbers


def _overlapping(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """Whether the IoU of each pair is above the threshold. The rows of both are left, top, right, bottom and area."""
    a, b = first[:, :, None], second[:, None]
    width = (minimum(a[2], b[2]) - maximum(a[0], b[0])).clamp_(min=0)
    shared = (minimum(a[3], b[3]) - maximum(a[1], b[1])).clamp_(min=0).mul_(width)
    return shared / (a[4] + b[4] - shared) > threshold


def _rounded_down(number: float, like: Tensor) -> float:
    """The largest number of that dtype that is at most this one. Values exceed either both or neither."""
    near = like.new_tensor(number)
    return (near if near.item() <= number else near.nextafter(like.new_tensor(-math.inf))).item()


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices of the boxes that no kept box with a higher score overlaps, from the highest score down."""
    if dets.ndim != 2 or dets.shape[1] != 4 or scores.shape != dets.shape[:1]:
        raise RuntimeError(f"nms: needs boxes (N, 4) and scores (N,), got {dets._shape} and {scores._shape}")
    if dets.dtype is not scores.dtype or not dets.is_floating_point():
        raise RuntimeError(f"nms: boxes and scores need one floating-point dtype, got {dets.dtype} and {scores.dtype}")
    order = scores.argsort(descending=True, stable=True)
    left, top, right, bottom = dets.detach()[order].to(_dtypes.promote_types(dets.dtype, _dtypes.float32)).unbind(1)
    boxes = stack([left, top, right, bottom, (right - left) * (bottom - top)])
    threshold, kept = _rounded_down(iou_threshold, boxes), [order[:0]]
    while len(order):
        block, boxes = boxes[:, :_BLOCK], boxes[:, _BLOCK:]
        suppresses = _overlapping(block, block, threshold).triu(1)
        # Each round settles at least one more box, and usually a few rounds settle all.
        stays, before = ~suppresses.any(0), None
        while before is None or not stays.equal(before):
            before, stays = stays, ~(suppresses & stays[:, None]).any(0)
        kept.append(order[:_BLOCK][stays])
        remaining = ~_overlapping(block[:, stays], boxes, threshold).any(0)
        order, boxes = order[_BLOCK:][remaining], boxes[:, remaining]
    return cat(kept)


def _shared_areas(first: Tensor, second: Tensor) -> Tensor:
    """The outline of one box, with each point moved to the nearest point of the other, encloses what they share.

    That needs no cases for edges that touch or coincide. All is seen from the second box, in which it is upright.
    """
    (x, y, width, height, angle), (x2, y2, width2, height2, angle2) = (
        first.T[:, :, None, None],
        second.T[:, None, :, None],
    )

    def turned(across: Tensor, down: Tensor, degrees: Tensor) -> Tensor:
        cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
        return stack([across * cos + down * sin, down * cos - across * sin], -1)

    across, down = width * first.new_tensor([-0.5, 0.5, 0.5, -0.5]), height * first.new_tensor([-0.5, -0.5, 0.5, 0.5])
    corners = turned(x - x2, y - y2, -angle2) + turned(across, down, angle - angle2)  # pairs, 4 corners, x and y
    edges, half = corners.roll(-1, -2) - corners, stack([width2, height2], -1).abs() / 2
    # The moved outline bends only at the corners, and where an edge crosses one of the other box's four lines.
    crossings = (cat([-half - corners, half - corners], -1) / cat([edges, edges], -1)).nan_to_num(0).clamp(0, 1)
    along = cat([crossings.new_zeros((*crossings.shape[:-1], 1)), crossings.sort(-1).values], -1)
    points = (corners[..., None, :] + along[..., None] * edges[..., None, :]).flatten(2, 3).clamp(-half, half)
    following = points.roll(-1, 2)
    return (points[..., 0] * following[..., 1] - points[..., 1] * following[..., 0]).sum(-1).abs() / 2


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The IoU of each pair of boxes, which are a centre, a width, a height and degrees anticlockwise."""
    if any(x.ndim != 2 or x.shape[1] != 5 for x in (boxes1, boxes2)):
        raise RuntimeError(f"box_iou_rotated: needs boxes (N, 5) and (M, 5), got {boxes1._shape} and {boxes2._shape}")
    first, second = boxes1.detach().double(), boxes2.detach().double()
    shared = cat([_shared_areas(part, second) for part in first.split(max(_PAIRS // max(len(second), 1), 1))])
    areas, areas2 = (first[:, 2] * first[:, 3])[:, None], second[:, 2] * second[:, 3]
    return (shared / (areas + areas2 - shared)).masked_fill(minimum(areas, areas2) < 1e-14, 0).float()
