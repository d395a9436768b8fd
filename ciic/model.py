"""Any captioner, for Python programs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

from PIL import Image

from captioner.generation.inference import Alternative

from .auditing.request import Boxes
from .captioning.interface import Captioner, Row, caption_in
from .captioning.opening import open_captioner
from .runs.switches import Parts
from .views.photos import UnreadablePhoto, pixels_of

Photo = str | Path | bytes | Image.Image


class Model:
    """Get one from `ciic.load` or `ciic.fit`. docs/python.md lists the options."""

    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner.ready()

    @overload
    def caption(self, photos: Photo, **options: Any) -> str: ...
    @overload
    def caption(self, photos: Iterable[Photo], **options: Any) -> list[str]: ...
    def caption(self, photos: Photo | Iterable[Photo], **options: Any) -> str | list[str]:
        """The caption of a path, a file's bytes or a Pillow image, or a list for several."""
        if isinstance(photos, Photo):
            return self.caption([photos], **options)[0]
        return list(map(caption_in, self._rows(photos, options, rates=False)))

    @overload
    def describe(self, photos: Photo, **options: Any) -> Row: ...
    @overload
    def describe(self, photos: Iterable[Photo], **options: Any) -> list[Row]: ...
    def describe(self, photos: Photo | Iterable[Photo], **options: Any) -> Row | list[Row]:
        """As `caption`, but a dictionary of "caption", "text" and "confidence" for each photo.

        A photo that the model fails on gets "error", where `caption` raises.
        """
        if isinstance(photos, Photo):
            return self.describe([photos], **options)[0]
        return list(self._rows(photos, options, rates=True))

    def alternatives(self, photo: Photo, n_best: int = 5, **options: Any) -> list[Alternative]:
        """Up to `n_best` pairs of a caption and its score, best first."""
        (row,) = self._rows([photo], options | {"n_best": n_best}, rates=False)
        caption_in(row)
        return [Alternative(**each) for each in row["alternatives"]]

    def attention(self, photo: Photo, **options: Any) -> dict[str, Any]:
        """The caption's `words`, and each one's probability and attention as arrays."""
        return self._captioner.using(**options).ready().attention(pixels_of(photo))

    def audit(
        self, photo: Photo, *, objects: Boxes | None = None, words: Iterable[str] = ()
    ) -> dict[str, Any]:
        """What each object word rests on, as `ciic audit --json` gives it for one photo.

        `objects` holds XYXY boxes in pixels by class, in place of a detector's.
        `words` are audited too.
        """
        return self._captioner.audit_photo(photo, objects, words)

    def _rows(self, photos: Iterable[Photo], options: Row, *, rates: bool) -> Iterator[Row]:
        (captioner := self._captioner.using(**options).ready()).rates = rates
        return captioner.rows(map(_unless_unreadable, captioner.shrunk(photos)))


def _unless_unreadable(photo: Any) -> Any:
    if isinstance(photo, UnreadablePhoto):
        raise photo
    return photo


def load(
    run: str | Path | None = None,
    *,
    device: str = "auto",
    beam_size: int | None = None,
    int8: bool = False,
    without: Parts = (),
    **options: Any,
) -> Model:
    """What `ciic caption --model` takes. Its other flags, such as `endpoint`, are keywords too."""
    options |= {"beam_size": beam_size, "int8": int8 or None, "without": without or None}
    return Model(open_captioner(run, device, **options))
