"""Captioning and checking as functions of a batch of columns, for Ray Data and `datasets`."""

import functools
import io
import json
import math
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from captioner.data.model_text import without_marks
from captioner.errors import InputError

from .captioning.interface import Captioner
from .captioning.opening import open_captioner
from .cleaning.checking import Checker, corrected, is_clean
from .formats.captions.rewriting import reworded
from .judges.examining import Caption
from .views.pixels import to_pixels

Batch = Mapping[str, Any]
_KEYWORDS = {"photo", "caption", "options"}


class _Stage:
    def __init__(self, photo: str, caption: str, options: dict[str, Any]) -> None:
        self.photo, self.caption, self.options = photo, caption, options

    def __getstate__(self) -> dict[str, Any]:
        """Each worker loads the model itself. `datasets` would reuse the results of an equal
        state, though the model's files may have changed."""
        state = {name: value for name, value in vars(self).items() if name in _KEYWORDS}
        return state | {"use": uuid.uuid4().hex}

    def _photos(self, batch: Batch) -> list[Path | bytes | None]:
        return list(map(_photo, _column(batch, self.photo)))


class Captioning(_Stage):
    """Adds "caption", "text", "confidence" and "error". Other keywords are those of `ciic.load`."""

    def __init__(
        self, model: str | Path | None = None, *, photo: str = "image", **options: Any
    ) -> None:
        super().__init__(photo, "caption", options | {"model": model})

    @functools.cached_property
    def _captioner(self) -> Captioner:
        return open_captioner(**self.options).ready()

    def __call__(self, batch: Batch) -> dict[str, Any]:
        photos = self._captioner.shrunk(photo or b"" for photo in self._photos(batch))
        rows = list(self._captioner.rows(photos))
        return _with(batch, rows, {"caption": "", "text": "", "confidence": math.nan, "error": ""})


class Checking(_Stage):
    """Adds "corrected", "doubtful", "probability", "record" and "error". Other keywords are
    `Checker`'s."""

    def __init__(self, *, photo: str = "image", caption: str = "caption", **options: Any) -> None:
        super().__init__(photo, caption, options)

    @functools.cached_property
    def _checker(self) -> Checker:
        return Checker(**self.options)

    def __call__(self, batch: Batch) -> dict[str, Any]:
        given = [text if isinstance(text, str) else "" for text in _column(batch, self.caption)]
        texts, rows = [without_marks(text).strip() for text in given], []
        for cell, text, record in zip(
            given, texts, self._checker(map(Caption, self._photos(batch), texts)), strict=True
        ):
            new = corrected(text, record)
            row = {"corrected": cell if new == text else reworded(cell, text, new)}
            is_doubtful = not is_clean(record, self._checker.threshold)
            rows.append(record | row | {"doubtful": is_doubtful, "record": json.dumps(record)})
        blanks = {
            "corrected": "",
            "doubtful": True,
            "probability": math.nan,
            "record": "",
            "error": "",
        }
        return _with(batch, rows, blanks)


def _column(batch: Batch, name: str) -> Iterable[Any]:
    if name not in batch:
        raise InputError(
            f"The batch has no column {name!r}, only {', '.join(batch)}. Name another."
        )
    # `datasets` encodes each photo anew that it was asked to decode.
    table = getattr(batch, "pa_table", None)
    is_encoded = table is not None and str(table[name].type).startswith("struct<bytes")
    return list(table[name].to_pylist() if table is not None and is_encoded else batch[name])


def _with(batch: Batch, rows: list[dict[str, Any]], blanks: Mapping[str, Any]) -> dict[str, Any]:
    """No value is None, so that a column has one type in every batch."""
    # `datasets` keeps the other columns by itself.
    return ({} if hasattr(batch, "pa_table") else dict(batch)) | {
        name: [blank if row.get(name) is None else row[name] for row in rows]
        for name, blank in blanks.items()
    }


def _photo(cell: Any) -> Path | bytes | None:
    if isinstance(cell, Mapping):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, Image.Image | np.ndarray):
        image = cell if isinstance(cell, Image.Image) else Image.fromarray(cell)
        Image.fromarray(to_pixels(image)).save(plain := io.BytesIO(), "PPM")
        return plain.getvalue()
    return Path(cell) if isinstance(cell, str | Path) else cell and bytes(cell)
