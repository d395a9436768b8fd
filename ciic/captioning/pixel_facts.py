"""Whether a photo is black and white, or blank. Features blur that, and pixels do not."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from captioner.generation.inference import Alternative

from ..grounded.naming.lists import article
from ..views.photos import Pixels

# A colour photo has channels this far apart, in this part of its pixels. JPEG's errors are less.
_CHROMA, _PART = 16, 0.01
BLANK = "a blank image"
# A photo with detail has steps of brightness this large, in this part of its small squares.
_STEP, _BUSY = 12, 1 / 3
# Only claims about the photo itself: not a picture on a wall, nor a referee's clothes.
_GREY = "(?:black and white|white and black|black white)"
_TINTED = re.compile(
    rf"(?:^|(?<=^this is ))(?P<article>an? )?(?P<age>(?:old|vintage) )?"
    rf"(?P<tint>\w+ and white|{_GREY}) "
    r"(?P<noun>(?:photo|photograph|picture|pic|image|shot|view|scene|portrait)s?)(?= of\b| show|$)"
)
_IN_GREY = re.compile(rf"(?<=\w)(?: (?:is|are))? (?:shown|taken) in {_GREY}$")


def has_colour(photo: Pixels) -> bool:
    step = max(1, max(photo.shape[:2]) // 224)
    # Along an axis of three, NumPy is far slower.
    channels = np.ascontiguousarray(photo[::step, ::step].transpose(2, 0, 1))
    return bool((np.ptp(channels, axis=0) > _CHROMA).mean() > _PART)


def has_detail(photo: Pixels) -> bool:
    small = np.asarray(Image.fromarray(photo).convert("L").resize((64, 64)))
    return bool((np.ptp(small.reshape(16, 4, 16, 4), axis=(1, 3)) > _STEP).mean() > _BUSY)


def true_to(photo: Pixels, found: Sequence[Alternative]) -> list[Alternative]:
    """The captions without "black and white photo", unless it is one, or "red and white photo"."""
    if not any(_TINTED.search(each.caption) or _IN_GREY.search(each.caption) for each in found):
        return list(found)
    is_grey = not has_colour(photo)

    def untinted(match: re.Match[str]) -> str:
        if is_grey and re.fullmatch(_GREY, match["tint"]):
            return match[0]
        words = (match["age"] or "") + match["noun"]
        return f"{article(words)} {words}" if match["article"] else words

    kept, said = list[Alternative](), {each.caption for each in found}
    for each in found:
        caption = _TINTED.sub(untinted, each.caption)
        caption = caption if is_grey else _IN_GREY.sub("", caption)
        if caption == each.caption or not kept or caption not in said:
            kept.append(each._replace(caption=caption))
            said.add(caption)
    return kept
