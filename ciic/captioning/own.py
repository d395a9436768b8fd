"""One of our own models, as a captioner."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

from PIL import Image

from captioner.checkpoint import Checkpoint
from captioner.data.batches import stack_views
from captioner.errors import InputError
from captioner.generation.batch_sizes import searches_that_fit
from captioner.generation.decoding import RANGES, Decoding
from captioner.generation.frozen import encoded
from captioner.generation.inference import Search
from captioner.storage.digests import value_digest

from ..auditing.objects import Object, detected_objects, given_objects
from ..auditing.request import Audit, AuditRequest, Boxes
from ..evaluation.attention import attention_of, entry_names
from ..grounded.additions import Grounds, additions
from ..grounded.decoding import BeamRanker, consensus_kind, penalty_weight
from ..grounded.rating import confidences
from ..runs.hub import model_path
from ..runs.loading import load_checkpoint
from ..runs.photo_model import PhotoModel, Shrunk
from ..runs.switches import Parts, parts_named
from ..seams import RANKER
from ..views.extraction import BATCH_SIZE, fingerprint
from ..views.photos import Pixels, pixels_of
from .interface import Captioner, Option, Row
from .pixel_facts import BLANK, has_detail, true_to

logger = logging.getLogger(__name__)

# Search is faster on more photos than an encoder takes at once.
_SEARCHED = 16


class OwnCaptioner(Captioner):
    def __init__(self, name: str, device: str, int8: bool = False, without: Parts = ()) -> None:
        super().__init__(name, device)
        self.path, self.int8, self.off = model_path(name), int8, parts_named(without)
        self.decoding = Decoding()
        # Asking a GPU for its free memory takes long, so copies with other options share this.
        self._fitting: dict[tuple[int, str], int] = {}

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        return load_checkpoint(self.path)

    @functools.cached_property
    def model(self) -> PhotoModel:
        options: Row = {"int8": self.int8, "off": self.off}
        return PhotoModel.with_extractors(self.checkpoint, self.path, self.device, **options)

    @functools.cached_property
    def search(self) -> Search:
        return Search([self.model.checkpoint], self.decoding)

    @property
    def _ranker(self) -> BeamRanker | None:
        ranker = self.search.rankers.get(RANKER)
        return ranker if isinstance(ranker, BeamRanker) else None

    @property
    def grounds(self) -> Grounds:
        if self._ranker:
            return self._ranker.grounds
        return Grounds(self.checkpoint, self.decoding.banned)

    def ready(self) -> Self:
        # What a seed draws depends on the batch, so for sampling that is always the same.
        wanted = BATCH_SIZE if self.decoding.samples else max(_SEARCHED, self.model.batch_size)
        self.batch_size = min(wanted, self.search.batch_size)
        if self.checkpoint.model.device.type == "cuda" and not self.decoding.samples:
            kind = self.search.captions_an_image, consensus_kind(self.search.task)
            if kind not in self._fitting:
                self._fitting[kind] = searches_that_fit(self.search, [self.model.largest])
            self.batch_size = self._fitting[kind]
        return self

    def own_options(self) -> Mapping[str, Option]:
        own, held = self.checkpoint.config.decode, additions(self.checkpoint).neighbour_index
        kinds = ["none", "samples"]
        if not held or held.has_captions:
            kinds += ["neighbours", "both"]
        if held and held.forecast:
            kinds.append("learned")
        can_check = additions(self.checkpoint).classifier is not None
        numbers = {
            "n_best": ("Alternatives to show", 1),
            "beam_size": ("Beam size", own.beam_size),
            "check": ("Object penalty (0 is off)", own.check * can_check),
            "length_penalty": ("Length penalty", 0),
            "no_repeat": ("Never repeat a run of (0 allows all)", 0),
            "top_k": ("Sample from the top k", None),
            "top_p": ("Sample from the top p", None),
            "temperature": ("Sample at this temperature", None),
            "seed": ("Seed", 0),
        }
        options = {
            "banned": Option("Banned words, with commas between them", list),
            "consensus": Option("Consensus", str, own.consensus, choices=kinds),
            "names": Option("Plain captions for unfamiliar photos", bool, own.names),
        }
        for name, (label, default) in numbers.items():
            kind, least, most = RANGES[name]
            options[name] = Option(label, int if kind is Integral else float, default, least, most)
        return options

    def using(self, **options: Any) -> Self:
        other = super().using(**options)
        names = {each.name for each in dataclasses.fields(Decoding)} & other.chosen.keys()
        other.decoding = Decoding.of(**{name: other.chosen[name] for name in names})
        vars(other).pop("search", None)
        return other

    def shrink(self, photo: Pixels) -> Shrunk:
        return self.model.shrink(photo)

    def __call__(self, photos: Sequence[Shrunk]) -> list[Row]:
        rows = self._rows(photos)
        for k, photo in enumerate(photos):
            # One flat patch, as where something was painted out, can pass for the whole.
            is_blank = self.checkpoint.config.decode.names and rows[k]["caption"] == BLANK
            if is_blank and has_detail(photo["primary"]):
                (rows[k],) = self.using(banned=[*self.decoding.banned, BLANK])._rows([photo])
        return rows

    def _rows(self, photos: Sequence[Shrunk]) -> list[Row]:
        images, rows = encoded(self.checkpoint.model, self.model.shrunk_batch(photos)), []
        for photo, found in zip(photos, self.search.alternatives(images), strict=True):
            # Only a model that gives plain captions, as the starter does, has asked for edits.
            if self.checkpoint.config.decode.names:
                found = true_to(photo["primary"], found)
            row: Row = {"caption": (best := found[0].caption)}
            row["text"] = self.model.spelling.write(best)
            if "n_best" in self.chosen:
                row["alternatives"] = [each._asdict() for each in found]
            rows.append(row)
        if not self.rates:
            return rows
        if not additions(self.checkpoint).confidence:
            _warn_unfitted()
        captions = [row["caption"] for row in rows]
        chances = confidences(self.checkpoint, images, captions, self.grounds)
        return [row | {"confidence": chance} for row, chance in zip(rows, chances, strict=True)]

    def settings(self) -> Row:
        checkpoint, search = self.checkpoint, self.search
        views = [view.fingerprint for view in checkpoint.views.values()]
        fitted = additions(checkpoint).confidence
        confidence = dataclasses.asdict(fitted) if fitted else None
        namer = self._ranker.namer if self._ranker else None
        parts = [views, checkpoint.vocabulary.words, confidence]
        return {
            **super().settings(),
            **dataclasses.asdict(self.decoding),
            "model": fingerprint(checkpoint.weights(), parts),
            "beam_size": search.beam_size,
            "check": penalty_weight(search.task),
            "consensus": consensus_kind(search.task),
            "names": namer and value_digest(namer.names.entries),
            "max_words": search.own.max_words,
            "alternatives": "n_best" in self.chosen,
            "without": self.off or None,
            "int8": self.int8,
        }

    def objects(self, photo: Pixels) -> list[Object]:
        if not (view := self.model.views.get("iod")):
            return []
        return detected_objects(view([photo])[0], view.provenance.class_names)

    def audit(self, request: AuditRequest) -> Audit:
        """By its words' probabilities."""
        from ..auditing.run_audit import audit_photos, audit_split

        if request.detector:
            raise InputError(f"{self.name}: finds objects by itself. Leave out --detector.")
        if request.files:
            return audit_photos(self.model, request)
        return audit_split(self.path, request, self.device)

    def attention(self, photo: Pixels) -> Row:
        (row,), (regions,) = self([self.shrink(photo)]), self.model.regions([photo])
        images = stack_views([self.model.features(regions)])
        (found,) = attention_of(self.checkpoint, images, [row["caption"]], [regions["primary"]])
        return found | entry_names(self.checkpoint)

    def audit_photo(self, photo: Any, objects: Boxes | None, words: Iterable[str]) -> Row:
        from ..auditing.cases import photo_case
        from ..auditing.words import Auditor

        pixels, name = (
            pixels_of(photo),
            "" if isinstance(photo, Image.Image | bytes) else str(photo),
        )
        known = None if objects is None else given_objects(objects, pixels)
        return Auditor(self.checkpoint, words)([photo_case(self.model, name, pixels, known)])[0]


@functools.cache
def _warn_unfitted() -> None:
    logger.warning(
        "This model's confidence is not fitted, so it is only the words' mean probability. Its "
        "captions are not affected."
    )
