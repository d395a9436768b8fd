"""A trained run, ready to caption photos."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack, overload

from PIL import Image

from captioner.errors import InputError
from captioner.generation.decoding import Decoding, DecodingOptions
from captioner.generation.inference import Alternative

from .captioning.describing import Describer
from .captioning.foreign import ForeignCaptioner, is_foreign
from .captioning.photo_captioner import PhotoCaptioner, Shrunk
from .captioning.rows import Row
from .hallucination.audit.cases import photo_case
from .hallucination.audit.objects import given_objects
from .hallucination.audit.words import Auditor
from .hallucination.checked_model import ForeignDescriber
from .runs.switches import Parts
from .views.extraction import batched
from .views.photos import Pixels, load_photo
from .views.pixels import to_pixels

Photo = str | Path | Image.Image


class Model:
    """Get one from `ciic.load` or `ciic.fit`. docs/python.md lists the decoding options."""

    def __init__(self, captioner: PhotoCaptioner, beam_size: int | None = None) -> None:
        self._captioner, self._beam_size = captioner, Decoding(beam_size).beam_size

    @classmethod
    def load(
        cls,
        run: str | Path | None = None,
        *,
        device: str = "auto",
        beam_size: int | None = None,
        int8: bool = False,
        without: Parts = (),
    ) -> Self:
        """Open a run folder or an exported file. Without one, the starter model."""
        return cls(PhotoCaptioner.load(run, device, int8=int8, without=without), beam_size)

    @overload
    def caption(self, photos: Photo, **options: Unpack[DecodingOptions]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, photos: Iterable[Photo], **options: Unpack[DecodingOptions]) -> list[str]: ...
    def caption(
        self, photos: Photo | Iterable[Photo], **options: Unpack[DecodingOptions]
    ) -> str | list[str]:
        """The caption of a path or Pillow image, or a list of captions for several."""
        if isinstance(photos, str | Path | Image.Image):
            return self.caption([photos], **options)[0]
        return [best.caption for best, *_ in self._captions(photos, 1, options)]

    @overload
    def describe(self, photos: Photo, **options: Unpack[DecodingOptions]) -> Row: ...  # type: ignore[overload-overlap]

    @overload
    def describe(
        self, photos: Iterable[Photo], **options: Unpack[DecodingOptions]
    ) -> list[Row]: ...

    def describe(
        self, photos: Photo | Iterable[Photo], **options: Unpack[DecodingOptions]
    ) -> Row | list[Row]:
        """As `caption`, but a dictionary of "caption", "text" and "confidence" for each photo."""
        if isinstance(photos, str | Path | Image.Image):
            return self.describe([photos], **options)[0]
        describer = self._describer(1, options)
        batches = batched(map(self._shrunk, photos), describer.batch_size)
        return [row for batch in batches for row in describer(batch)]

    def alternatives(
        self, photo: Photo, n_best: int = 5, **options: Unpack[DecodingOptions]
    ) -> list[Alternative]:
        """Up to `n_best` pairs of a caption and its score, best first."""
        return next(self._captions([photo], n_best, options))

    def audit(
        self,
        photo: Photo,
        *,
        objects: Mapping[str, Sequence[Sequence[float]]] | None = None,
        words: Iterable[str] = (),
    ) -> dict[str, Any]:
        """What each object word rests on, as `ciic audit --json` gives it for one photo.

        `objects` holds XYXY boxes in pixels by class, in place of the run's detector's.
        `words` are audited too.
        """
        pixels, auditor = _pixels(photo), Auditor(self._captioner.checkpoint, words)
        known = None if objects is None else given_objects(objects, pixels)
        name = "" if isinstance(photo, Image.Image) else str(photo)
        return auditor([photo_case(self._captioner, name, pixels, known)])[0]

    def _shrunk(self, photo: Photo) -> Shrunk:
        return self._captioner.shrink(_pixels(photo))

    def _captions(
        self, photos: Iterable[Photo], n_best: int, options: DecodingOptions
    ) -> Iterator[list[Alternative]]:
        describer = self._describer(n_best, options)
        for batch in batched(map(self._shrunk, photos), describer.batch_size):
            yield from describer.captions(self._captioner.shrunk_batch(batch), batch)

    def _describer(self, n_best: int, options: DecodingOptions) -> Describer:
        decoding = Decoding.of(n_best=n_best, **{"beam_size": self._beam_size, **options})
        return Describer(self._captioner, decoding)


class ForeignModel:
    """A Hugging Face image-to-text model, from `ciic.load`. Its options are `prompt`,
    `max_tokens` and `check`, as for `ciic caption`."""

    def __init__(self, captioner: ForeignCaptioner) -> None:
        self._captioner = captioner

    def caption(self, photos: Photo | Iterable[Photo], **options: Any) -> Any:
        """As `Model.caption`."""
        rows = self.describe(photos, **options)
        return rows["caption"] if isinstance(rows, dict) else [row["caption"] for row in rows]

    def describe(self, photos: Photo | Iterable[Photo], **options: Any) -> Any:
        """As `Model.describe`."""
        if isinstance(photos, str | Path | Image.Image):
            return self.describe([photos], **options)[0]
        describer = ForeignDescriber(self._captioner, **options)
        batches = batched(map(describer.shrink, map(_pixels, photos)), describer.batch_size)
        return [row for batch in batches for row in describer(batch)]


def load(
    run: str | Path | None = None,
    *,
    device: str = "auto",
    beam_size: int | None = None,
    int8: bool = False,
    without: Parts = (),
) -> Any:
    """A `Model` as from `Model.load`, or a Hugging Face model by its name or folder."""
    if not (run and is_foreign(run)):
        return Model.load(run, device=device, beam_size=beam_size, int8=int8, without=without)
    if beam_size or int8 or without:
        raise InputError(f"{run}: is no model of CIIC's, so leave out beam_size, int8 and without.")
    return ForeignModel(ForeignCaptioner(run, device))


def _pixels(photo: Photo) -> Pixels:
    return to_pixels(photo) if isinstance(photo, Image.Image) else load_photo(photo)
