"""What every captioner is: photos in, rows out, and options that it declares."""

import copy
import functools
import itertools
import math
import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image

from captioner.errors import InputError
from captioner.runtime.ahead import one_ahead

from ..auditing.objects import Object
from ..auditing.request import Audit, AuditRequest, Boxes
from ..views.extraction import batched
from ..views.photos import (
    Pixels,
    UnreadablePhoto,
    in_threads,
    load_with_digest,
    pixels_of,
    read_ahead,
    read_digest,
)
from .ledger import stamp_of

Row = dict[str, Any]
COLUMNS = ("file", "caption", "text", "confidence", "error")
# Photos that threads read at once, while the model works on those before.
_LEAST_READ = 8
_KINDS: dict[type, tuple[Any, str]] = {
    int: (Integral, "a whole number from {} to {}"),
    float: (Real, "a number from {} to {}"),
    bool: (bool, "true or false"),
    str: (str, "text"),
    list: (Iterable, "a list, or text with commas"),
}


class Option(NamedTuple):
    """A keyword in Python, a part of the endpoint's address, and a control of the live page."""

    label: str
    # int, float, bool, str or list.
    kind: type
    default: Any = None
    least: float = 0
    most: float = 10**9
    choices: Sequence[str] = ()

    def require(self, name: str, value: Any) -> None:
        kind, noun = _KINDS[self.kind]
        is_number = self.kind in (int, float)
        if not isinstance(value, kind) or (is_number and not self.least <= value <= self.most):
            wanted = noun.format(self.least, self.most)
            raise InputError(f"{name.replace('_', '-')} must be {wanted}, not {value!r}.")


class UnknownOption(InputError, TypeError):
    """For a program it is a wrong keyword."""


_FRAME = {"prefix": Option("Before each text", str), "suffix": Option("After each text", str)}


class Captioner(ABC):
    """A kind needs only `__call__`. docs/plugins.md describes the rest."""

    # The photos in one call, and the calls that may run at the same time.
    batch_size, at_once = 1, 1
    # The longest side of the photos that `__call__` gets.
    side = 1536
    # Whether the confidence is wanted.
    rates = True

    def __init__(self, name: str, device: str = "auto") -> None:
        self.name, self.device, self.chosen = name, device, Row()

    @abstractmethod
    def __call__(self, photos: Sequence[Any]) -> list[Row]:
        """For each photo from `shrink`: its "caption", and any "confidence", or an "error"."""

    def own_options(self) -> Mapping[str, Option]:
        return {}

    def ready(self) -> Self:
        """Load or reach the model. That waits until here, so that bad options fail at once."""
        return self

    def shrink(self, photo: Pixels) -> Any:
        """All that captioning needs of a photo, so that a large one can be let go at once."""
        (image := Image.fromarray(photo)).thumbnail((self.side, self.side))
        return image

    def settings(self) -> Row:
        """All that decides the rows. A job does not go on under others."""
        return {"model": self.name, **{name: self[name] for name in self.options}}

    def signature(self) -> str | None:
        """What tells other weights under the same name, where `settings` cannot."""
        return None

    def objects(self, photo: Pixels) -> list[Object]:
        """What its own detector finds, if it has one."""
        return []

    @property
    def options(self) -> dict[str, Option]:
        return {**self.own_options(), **_FRAME}

    def __getitem__(self, name: str) -> Any:
        """An option's value."""
        return self.chosen[name] if name in self.chosen else self.options[name].default

    def using(self, **options: Any) -> Self:
        """The same model under further options. None is an option's default."""
        other = copy.copy(self)
        other.chosen = {k: v for k, v in (self.chosen | options).items() if v is not None}
        for name, value in other.chosen.items():
            if name not in (known := self.options):
                raise UnknownOption(
                    f"{self.name}: has no option {name!r}. Choose from {', '.join(known)}."
                )
            known[name].require(name, value)
        return other

    def framed(self, text: str) -> str:
        """Between the prefix and the suffix, whose words do not run into its own."""
        prefix, suffix = (self.chosen.get(name, "") for name in _FRAME)
        return f"{prefix}{' ' * prefix[-1:].isalnum()}{text}{' ' * suffix[:1].isalnum()}{suffix}"

    def rows(self, photos: Iterable[Any]) -> Iterator[Row]:
        """In order, for photos from `shrink`. An InputError among them becomes an error row."""
        batches = batched(photos, self.batch_size)
        if self.at_once == 1:
            yield from itertools.chain.from_iterable(map(self._finished, batches))
            return
        # Unlike an executor, this does not wait for its threads after Ctrl-C.
        with ThreadPool(self.at_once) as pool:
            waiting = deque[AsyncResult[list[Row]]]()
            for batch in batches:
                waiting.append(pool.apply_async(self._finished, [batch]))
                # More than are at work, so that one slow answer does not hold up the others.
                while waiting and (waiting[0].ready() or len(waiting) > 4 * self.at_once):
                    yield from waiting.popleft().get()
            for each in waiting:
                yield from each.get()

    def shrunk(self, photos: Iterable[str | Path | bytes | Image.Image]) -> Iterator[Any]:
        """For `rows`. Threads read the next batch meanwhile."""

        def read(photo: str | Path | bytes | Image.Image) -> Any:
            try:
                return self.shrink(pixels_of(photo))
            except UnreadablePhoto as error:
                return UnreadablePhoto(str(error))

        def task(photo: str | Path | bytes | Image.Image) -> Callable[[], Any]:
            if not isinstance(photo, Image.Image):
                return functools.partial(read, photo)
            # At once, as its owner may go on to its next frame.
            done = read(photo)
            return lambda: done

        yield from self._ahead(functools.partial(in_threads, operator.call), map(task, photos))

    def files(self, files: Iterable[str]) -> Iterator[Row]:
        """A row's "read" has the file's stamp, and the digest of the bytes that the model saw."""
        names, paths = itertools.tee(files)
        marks = deque[tuple[int, int]]()

        def read(batch: list[Path]) -> list[Any]:
            return list(read_ahead(batch, self._read))

        def photos() -> Iterator[Any]:
            for found in self._ahead(read, map(Path, paths)):
                assert not isinstance(found, InputError)
                marks.append(found[0])
                yield found[1]

        for file, row in zip(names, self.rows(photos()), strict=True):
            if "error" in row and not row["error"].startswith(f"{Path(file)}: "):
                row["error"] = f"{file}: {row['error']}"
            yield {"file": file} | row | {"read": marks.popleft()}

    def _ahead(self, read: Callable[[Any], list[Any]], photos: Iterable[Any]) -> Iterator[Any]:
        """Each photo as `read` gives it, which takes them in batches."""
        for batch in one_ahead(read, batched(photos, max(_LEAST_READ, self.batch_size))):
            yield from batch

    def _read(self, path: Path) -> tuple[tuple[int, int], Any]:
        stamp = stamp_of(path)
        try:
            digest, pixels = load_with_digest(path)
            return (stamp, digest), self.shrink(pixels)
        except InputError as error:
            # Its traceback would hold on to the half-read photo.
            return (stamp, read_digest(path)), InputError(str(error))

    def _finished(self, batch: Sequence[Any]) -> list[Row]:
        photos = [photo for photo in batch if not isinstance(photo, InputError)]
        said = iter(self(photos) if photos else ())
        return [
            {"error": str(photo)} if isinstance(photo, InputError) else self._row(next(said))
            for photo in batch
        ]

    def _row(self, said: Row) -> Row:
        chance = said.get("confidence")
        if not math.isfinite(chance or 0):
            return {"error": "the model's scores are not finite. Try it on another --device."}
        if "error" in said or not said["caption"].strip():
            return {"error": said.get("error", "the model's answer is empty.")}
        row = {"caption": said["caption"], "text": self.framed(said.get("text") or said["caption"])}
        row["confidence"] = None if chance is None else round(chance, 3)
        return row | {name: value for name, value in said.items() if name not in row}

    def attention(self, photo: Pixels) -> Row:
        raise InputError(f"{self.name}: only CIIC's own models give their attention.")

    def audit(self, request: AuditRequest) -> Audit:
        """By its captions alone."""
        from ..auditing.black_box import audit_request

        return audit_request(self._unchecked(), request, self.device)

    def audit_photo(self, photo: Any, objects: Boxes | None, words: Iterable[str]) -> Row:
        from ..auditing.black_box import audit

        boxes, caption = None if objects is None else [objects], self._unchecked()
        return dict(
            audit(caption, photo, objects=boxes, words=words, device=self.device)["photos"][0]
        )

    def _unchecked(self) -> Callable[[Image.Image], str]:
        plain = (self.using(check=0) if "check" in self.options else self).ready()
        return lambda photo: caption_in(*plain.rows([plain.shrink(pixels_of(photo))]))


def caption_in(row: Row) -> str:
    if "error" in row:
        raise UnreadablePhoto(f"No caption: {row['error']}")
    return str(row["caption"])
