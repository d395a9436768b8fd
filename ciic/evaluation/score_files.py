"""Scoring any system's result files against references and boxes."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.data.images import CaptionedImage
from captioner.data.results import by_image
from captioner.errors import InputError
from captioner.metrics import Evaluation, evaluate
from captioner.metrics.evaluation import Extra, check_ids
from captioner.metrics.tally import RESAMPLES
from captioner.registry import PluginSettings, settings_of

from ..diagnostics.partners import Partners, tally_apart, usual_partners
from ..formats.annotations import read_captions
from ..formats.captions.folders import walk_photos
from ..formats.captions.keys import USUAL, Keys
from ..formats.instances import read_instances
from ..formats.results import as_entries, read_results
from ..objects.chair import Chair

logger = logging.getLogger(__name__)

File = str | Path
logger = logging.getLogger(__name__)

IMAGE_TEXT, DENIED = "imagetext", "denied"
_MOST_RESAMPLES = 1_000_000


def score(
    results: File | Mapping[Any, str],
    references: File | Mapping[Any, Sequence[str]] | None = None,
    *,
    instances: File | None = None,
    metrics: Sequence[str] | None = None,
    chair_rules: str = "corrected",
    chair_synonyms: File | None = None,
    images: File | None = None,
    image_text_model: str | None = None,
    caption_key: str | None = None,
    photo_key: str | None = None,
    questions: File | None = None,
    reference_key: str | None = None,
    reference_photo_key: str | None = None,
    cider_frequencies: File | None = None,
    resamples: int = RESAMPLES,
    device: str = "auto",
    training_instances: File | None = None,
    metric_settings: Sequence[str] = (),
    raw: bool = False,
    split: str | None = None,
) -> dict[str, Any]:
    """What `ciic evaluate --json` prints. Results and references are files, or mappings by id."""
    require_resamples(resamples)
    more: dict[str, Any] = {"photos": images, "model": image_text_model, "device": device}
    more |= {"training_instances": training_instances, "settings": metric_settings, "raw": raw}
    more["split"] = split
    more["keys"] = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    more["reference_keys"] = Keys(reference_photo_key, reference_key)
    scorer = Scorer(
        references, instances, metrics, chair_rules, chair_synonyms, cider_frequencies, **more
    )
    if isinstance(results, Mapping):
        captions = by_image(as_entries(results, scorer.keys), scorer.images, "the results")
        captions = scorer.of_the_split(captions, "the results")
    else:
        captions = scorer.read(results)
    return scorer.summary(scorer.score(captions), resamples)


def require_resamples(resamples: int) -> None:
    if not 0 <= resamples <= _MOST_RESAMPLES:
        raise InputError(f"--resamples must be 0 to {_MOST_RESAMPLES}, not {resamples}.")


class Scorer:
    def __init__(
        self,
        references: File | Mapping[Any, Sequence[str]] | None,
        instances: File | None = None,
        metrics: Sequence[str] | None = None,
        chair_rules: str = "corrected",
        chair_synonyms: File | None = None,
        cider_frequencies: File | None = None,
        *,
        photos: File | None = None,
        model: str | None = None,
        keys: Keys = USUAL,
        reference_keys: Keys = USUAL,
        device: str = "auto",
        training_instances: File | None = None,
        settings: Sequence[str] = (),
        raw: bool = False,
        split: str | None = None,
    ) -> None:
        """With `photos`, the image-text score of `model` is added. `keys` are the results'."""
        self.metrics = [metrics] if isinstance(metrics, str) else metrics
        self.keys, reference_keys = replace(keys, raw=raw), replace(reference_keys, raw=raw)
        self.settings = _metric_settings(settings)
        matches = IMAGE_TEXT in self.metrics if self.metrics is not None else bool(photos or model)
        denies = DENIED in (self.metrics or ())
        if (matches or denies) and not photos:
            name = "image-text" if matches else DENIED
            raise InputError(f"The {name} score needs the photos. Give them as --images.")
        self.metrics = self.metrics and [m for m in self.metrics if m not in (IMAGE_TEXT, DENIED)]
        self.sources = [str(references)] if isinstance(references, str | Path) else []
        if isinstance(references, Mapping):
            self.images = [_image(key, captions) for key, captions in references.items()]
            self.sources = ["the references"]
        elif references:
            self.images = read_captions(references, replace(reference_keys, role="references"))
        else:
            self.images = _listed(instances, photos)
        self.references = {image.id: image.captions for image in self.images if image.captions}
        if references is not None and not self.references:
            raise InputError("No reference captions were given. Give some, or None.")
        self.split, self.in_split = split, self._ids_of(split)
        self.chair = self.corpus = None
        self.extras: list[Extra] = []
        if instances and (self.metrics is None or "chair" in self.metrics):
            self.chair = read_chair(instances, self.images, chair_rules, chair_synonyms)
            self.sources.append(str(instances))
        self.partners = self._partners(training_instances)
        if cider_frequencies:
            corpus = read_captions(cider_frequencies, Keys(raw=raw))
            self.corpus = {image.id: image.captions for image in corpus}
        if matches and photos:
            from .image_text import ImageText

            self.extras.append(ImageText(model, Path(photos), self.images, device))
        if denies and photos:
            from .denials import Denials

            self.extras.append(Denials(Path(photos), self.images, device))

    def _ids_of(self, split: str | None) -> set[str]:
        """The referenced images of a split, or without one all."""
        ids = {i.id for i in self.images if i.captions and split in (None, i.split)}
        if split and not ids:
            raise InputError(f"The references have no {split} split. Leave --split out.")
        return ids

    def of_the_split(self, results: dict[str, str], source: File) -> dict[str, str]:
        """Results for the references' other splits are left out."""
        if not self.split:
            return results
        others = self.references.keys() - self.in_split
        kept = {i: caption for i, caption in results.items() if i not in others}
        if not kept:
            raise InputError(f"{source}: has no photo of the {self.split} split.")
        if left_out := len(results) - len(kept):
            logger.warning("%s: %d results are not of the %s split.", source, left_out, self.split)
        return kept

    def _partners(self, instances: File | None) -> Partners:
        """From these boxes, or else from those of the references' training split."""
        if not self.chair:
            if instances:
                raise InputError("--training-instances is for CHAIR, which needs --instances.")
            return {}
        if not instances:
            return usual_partners(self.chair, (i.id for i in self.images if i.split == "train"))
        objects = read_instances(instances, boxes=False).objects(_listed(instances, None))
        return usual_partners(self.chair, objects, objects)

    def read(self, path: File) -> dict[str, str]:
        """A result file, all of whose images can be scored."""
        results = self.of_the_split(read_results(path, self.images, self.keys), path)
        try:
            check_ids(results, self.references, self.chair)
        except InputError as error:
            raise InputError(f"{path} against {' and '.join(self.sources)}: {error}") from error
        return results

    def score(self, results: Mapping[str, str]) -> Evaluation:
        return evaluate(
            results,
            self.references,
            self.metrics,
            chair=self.chair,
            cider_corpus=self.corpus,
            extras=self.extras,
            more_diagnostics=functools.partial(tally_apart, self.partners),
            settings=self.settings,
            raw=self.keys.raw,
        )

    def summary(self, evaluation: Evaluation, resamples: int = RESAMPLES) -> dict[str, Any]:
        left_out = max(0, len(self.in_split) - evaluation.images)
        partners = {"partners": self.partners} if self.partners else {}
        return {**evaluation.summary(resamples), "references_without_result": left_out, **partners}


def _metric_settings(pairs: Sequence[str]) -> PluginSettings:
    given: dict[str, dict[str, str]] = {}
    for pair in pairs:
        if not (found := re.fullmatch(r"(?:plugins\.)?(\w+)\.(\w+)=(.*)", pair)):
            raise InputError(f"{pair!r} is not a metric's setting. Write NAME.KEY=VALUE.")
        given.setdefault(found[1], {})[found[2]] = found[3]
    return {name: settings_of(name, values) for name, values in given.items()}


def read_chair(
    instances: File,
    images: Sequence[CaptionedImage],
    rules: str = "corrected",
    synonyms: File | None = None,
) -> Chair:
    found = read_instances(instances, boxes=False)
    if not (objects := found.objects(images)):
        raise InputError(found.no_match(images))
    return Chair(objects, found.class_names, rules, synonyms, found.labelled_by)


def chair_if_complete(
    chair: Chair, images: Sequence[CaptionedImage], instances: File
) -> Chair | None:
    """A run's own boxes may cover only its training photos. It is then scored without CHAIR."""
    if lacking := sum(image.id not in chair.objects for image in images):
        logger.warning("No CHAIR: %s lacks %d scored images.", instances, lacking)
        return None
    return chair


def _listed(instances: File | None, photos: File | None) -> list[CaptionedImage]:
    """Without references: the images that have boxes, or else those of the folder."""
    if instances:
        found = read_instances(instances, boxes=False)
        boxed = found.images
        if found.labelled_by and all(i.id == str(n) for n, i in enumerate(boxed, 1)):
            # Such ids may only count the photos.
            return [CaptionedImage(i.file or i.id, i.file, "", (), (), i.id) for i in boxed]
        # A name that is listed twice is one photo.
        named = {image.file or image.id: image for image in reversed(boxed)}
        return [CaptionedImage(image.id, image.file, "", (), ()) for image in named.values()]
    if not photos:
        raise InputError("Give --references, --instances or --images to score against.")
    names = [path.relative_to(photos).as_posix() for path in walk_photos(Path(photos), quiet=True)]
    return [CaptionedImage(name, name, "", (), ()) for name in names]


def _image(key: object, captions: Sequence[str]) -> CaptionedImage:
    texts = (captions,) if isinstance(captions, str) else tuple(captions)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"The references of {key!r} are not text. Give a list of captions.")
    return CaptionedImage(str(key), "", "", texts, ())
