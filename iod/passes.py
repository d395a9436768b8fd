"""A trained detector's passes, for Z and extraction: which photos share one, and in what type."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor

from .pyramid import SimplePyramid

T = TypeVar("T")

# A GPU gains nothing from more. R101 takes under 1 GiB for a photo, so a small card gets fewer.
_MOST_ON_A_GPU, _PHOTO_BYTES = 16, 2**30
_MOST_ON_A_CPU = 4
# Its photos are small.
_MOST_FOR_AN_ENCODER = 32


class _Overflow(Exception):
    pass


def shared_passes(model: GeneralizedRCNN, images: Sequence[Tensor]) -> Iterator[list[int]]:
    """The places of the [3, H, W] images, grouped by the shape that each would be padded to alone.

    More padding than that would make an image's features depend on its batch mates.
    """
    multiple, most = max(1, model.backbone.size_divisibility), _most_photos(model)
    groups = defaultdict(list)
    for place, image in enumerate(images):
        groups[tuple(math.ceil(side / multiple) for side in image.shape[1:])].append(place)
    for waiting in groups.values():
        while waiting:
            # Only powers of two, since cuDNN makes a plan for every new shape of a batch.
            count = 1 << (min(most, len(waiting)).bit_length() - 1)
            yield waiting[:count]
            del waiting[:count]


def in_float16(model: GeneralizedRCNN, work: Callable[[], T]) -> T:
    """`work()`, on CUDA in float16. A pass that overflows there is repeated in float32."""
    # A frozen encoder has a precision of its own, and shares its outputs with the primary view.
    if model.device.type != "cuda" or isinstance(model.backbone, SimplePyramid):
        return work()
    try:
        with torch.autocast("cuda", torch.float16):
            return work()
    except _Overflow:
        return work()


def require_no_overflow(*results: Tensor) -> None:
    """Within `in_float16`. detectron2 would drop the boxes that are not finite, without a word."""
    if any(each.dtype == torch.float16 for each in results):
        sums = torch.stack([each.sum(dtype=torch.float32) for each in results])
        if not sums.isfinite().all():
            raise _Overflow


def _most_photos(model: GeneralizedRCNN) -> int:
    if model.device.type != "cuda":
        return _MOST_ON_A_CPU
    if isinstance(model.backbone, SimplePyramid):
        return _MOST_FOR_AN_ENCODER
    _, total = torch.cuda.mem_get_info(model.device)
    return max(1, min(_MOST_ON_A_GPU, total // _PHOTO_BYTES))
