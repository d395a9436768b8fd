"""Padding a packed batch to one of a few shapes, so that a few graphs serve all batches.

The rows that are added lie where attention pads anyway, so no real row sees them.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modeling.inputs import CaptionBatch, ImageBatch, Tokens, ViewBatch
from ..modeling.packing import Packing
from ..modeling.tokens import SPECIALS

# The least sizes of what only attention sees. They are generous, as that costs little.
_REGIONS, _CAPTIONS, _CAPTION_WORDS, _IMAGE_WORDS = 128, 64, 32, 128


def padded_images(images: ImageBatch) -> ImageBatch:
    return ImageBatch(_view(images.primary), images.iod and _view(images.iod))


def padded_captions(captions: CaptionBatch) -> CaptionBatch:
    """The same loss, since the added targets weigh nothing."""
    tokens, real, weights = _tokens(captions.inputs), len(captions.targets), captions.weights
    if weights is None:
        weights = torch.full([real], 1 / real)
    added = (0, len(tokens.ids) - real)
    # A word that sampling allows. A forbidden one has an infinite loss, and that times 0 is NaN.
    targets = F.pad(captions.targets, added, value=len(SPECIALS))
    return CaptionBatch(tokens, targets, F.pad(weights, added))


def _tokens(tokens: Tokens) -> Tokens:
    by_caption, by_image, real = tokens.by_caption, tokens.by_image, len(tokens.ids)
    shapes = (
        (_doubled(by_caption.groups, _CAPTIONS), _doubled(by_caption.longest, _CAPTION_WORDS)),
        (by_image.groups, _doubled(by_image.longest, _IMAGE_WORDS)),
    )
    rows = min(_rows(real), *(groups * longest for groups, longest in shapes))
    return Tokens(
        F.pad(tokens.ids, (0, rows - real)),
        F.pad(tokens.positions, (0, rows - real)),
        _grown(by_caption, tokens.ids, *shapes[0], rows),
        _grown(by_image, tokens.ids, *shapes[1], rows),
    )


def _view(view: ViewBatch) -> ViewBatch:
    """Images that all have as many regions keep their shape, which is that of the next batch."""
    if view.packing.mask is None:
        return view
    groups, longest = view.packing.groups, _doubled(view.packing.longest, _REGIONS)
    rows = min(_rows(len(view.features)), groups * longest)
    added = (0, 0, 0, rows - len(view.features))
    packing = _grown(view.packing, view.features, groups, longest, rows)
    if view.packing.boxes is not None:
        packing = replace(packing, boxes=F.pad(view.packing.boxes, added))
    return ViewBatch(F.pad(view.features, added), packing)


def _grown(packing: Packing, packed: Tensor, groups: int, longest: int, rows: int) -> Packing:
    index = (
        torch.arange(len(packed), device=packed.device) if packing.index is None else packing.index
    )
    index = index // packing.longest * longest + index % packing.longest
    real = index.new_zeros(groups * longest).index_fill_(0, index, 1)
    spare = real.argsort(stable=True)[: rows - len(packed)]
    return Packing(groups, longest, torch.cat([index, spare]), real.bool().view(groups, 1, 1, -1))


def _doubled(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())


def _rows(size: int) -> int:
    """A power of two, or three quarters of one: linear layers pay for every row."""
    power = _doubled(size, 64)
    return power * 3 // 4 if size <= power * 3 // 4 and power > 64 else power
