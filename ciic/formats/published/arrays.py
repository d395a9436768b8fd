"""Validating one image's arrays and turning them into regions. Bad data raises ValueError."""

import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from captioner.data.store import Regions
from captioner.storage import limits

Arrays = dict[str, NDArray[Any]]

# What each project calls a thing. No other member of an .npz is ever read.
_NAMES = {
    "features": ("feat", "features", "x", "z", "arr_0"),
    "boxes": ("boxes", "bbox"),
    "cls_prob": ("cls_prob",),
    "width": ("image_w",),
    "height": ("image_h",),
}


def read_numpy(file: IO[bytes]) -> Arrays:
    """An .npz or .npy file, told apart by content."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if not is_zip:
        return {"features": _read_array(file)}
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        held = [name.removesuffix(".npy") for name in archive.namelist()]
        for role, names in _NAMES.items():
            if name := next((name for name in names if name in held), None):
                with archive.open(f"{name}.npy") as member:
                    arrays[role] = _read_array(member)
    if not arrays.keys() & {"features", "boxes"}:
        raise ValueError(f"it holds {held!r:.80}, and none of {', '.join(_NAMES['features'])}")
    return arrays


def check_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Check an array's header before it is read, so that nothing huge is allocated."""
    if dtype.kind not in "fiu":
        raise ValueError("it holds pickled objects or text, which are never read, and not numbers")
    width = shape[_channel_axis(shape)] if shape else 1
    if math.prod(shape) > limits.REGIONS * width or width > limits.FEATURE_WIDTH:
        raise ValueError(
            f"an array of {shape}, past the limit of {limits.REGIONS:,} regions of "
            f"{limits.FEATURE_WIDTH:,} values"
        )


def _channel_axis(shape: tuple[int, ...], boxes: int | None = None) -> int:
    """The last, but for PyTorch's order: [D, H, W] or [D, N], perhaps among axes of 1."""
    axes = [axis for axis, size in enumerate(shape) if size != 1] or [len(shape) - 1]
    first, *rest = (shape[axis] for axis in axes)
    if not rest:
        # [D, 1, 1] is one pooled vector.
        return axes[0] if len(shape) > 2 else -1
    if boxes in (first, *rest) and len(axes) == 2:
        return axes[0] if boxes != first and first >= 32 else axes[-1]
    if len(axes) == 2:
        # Widths are multiples of 64, as grids of 6 x 6, 7 x 7 or 14 x 14 are not.
        is_first = first > rest[0] and first % 128 == 0 and (rest[0] % 32 or rest[0] < 128)
        return axes[0] if is_first and rest[0] != 4 else axes[-1]
    return axes[0] if len(axes) == 3 and first > max(rest) and first >= 32 else axes[-1]


def to_regions(arrays: Mapping[str, NDArray[Any]]) -> Regions:
    """Boxes and the photo's size are zero where the layout has none."""
    if "features" not in arrays or not arrays["features"].ndim or not arrays["features"].size:
        raise ValueError("it has no regions")
    # A grid [H, W, D] and a single vector [D] are regions too.
    count = len(arrays["boxes"]) if "boxes" in arrays and arrays["boxes"].ndim else None
    features = np.moveaxis(arrays["features"], _channel_axis(arrays["features"].shape, count), -1)
    features = np.ascontiguousarray(features).reshape(-1, features.shape[-1])
    with np.errstate(over="ignore"):
        features = features.astype(np.float16)
    boxes = arrays.get("boxes", np.zeros((len(features), 4)))
    if boxes.shape != (len(features), 4):
        raise ValueError(f"it has {len(features)} regions, but boxes of {boxes.shape}")
    if not np.isfinite(features).all() or not np.isfinite(boxes).all():
        raise ValueError("its values are not finite in float16")
    sides = [float(arrays[side].item()) if side in arrays else 0 for side in ("width", "height")]
    if not all(0 <= side < 2**31 for side in sides):
        raise ValueError(f"{sides[0]} x {sides[1]} is not a photo's size")
    size = int(sides[0]), int(sides[1])
    if (classes := arrays.get("cls_prob")) is None:
        return Regions(features, boxes, size)
    if classes.ndim != 2 or len(classes) != len(features) or classes.shape[1] < 2:
        raise ValueError(f"it has {len(features)} regions, but cls_prob of {classes.shape}")
    # Column 0 is the background.
    return Regions(features, boxes, size, classes[:, 1:].max(axis=1), classes[:, 1:].argmax(axis=1))


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (
        npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    )(file)
    check_array(shape, dtype)
    file.seek(0)
    array: NDArray[Any] = npy.read_array(file, allow_pickle=False)
    return array
