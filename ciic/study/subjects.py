"""A study's data set, generated scenes or photos, and the scoring of its captions."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from captioner.data.images import CaptionedImage
from captioner.data.splits import Splits, every
from captioner.errors import InputError, listing
from captioner.metrics import evaluate
from captioner.metrics.tally import Tally, ratio
from captioner.storage.digests import value_digest
from captioner.storage.reading import read_json
from captioner.storage.writing import write_json

from ..diagnostics.partners import Partners, tally_apart, usual_partners
from ..formats.annotations import read_splits
from ..formats.image_lists import read_image_names
from ..formats.instances import read_instances
from ..objects.chair import Chair
from ..runs.splits import photo_splits
from ..scenes import SceneFiles
from ..scenes.planted import KINDS, TRUTH_FILE, PlantedConfig, Truth, write_planted
from ..views.photos import photo_contents, photo_paths
from .java_scores import java_tallies

logger = logging.getLogger(__name__)

_INSTANCES = ("instances.json", "annotations")


class Subject(ABC):
    captions: Path
    images: Path
    instances: Path | None
    # The scores that the table and the plot show.
    headline: tuple[str, ...]
    # Those of a second table, where the data define them.
    breakdown: tuple[str, ...] = ()
    # Whether the scores are of single images, so that a model's loss on each can join them.
    has_losses = False
    # Of METEOR and SPICE, those that are scored too.
    java_metrics: Sequence[str] = ()

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Values that identify the data set, and are the same on every machine."""

    def inputs(self) -> dict[str, str]:
        """Hashes of what else a model learns from, where it is at hand."""
        return {}

    def prepare(self) -> None:  # noqa: B027
        """Make the files, if they are ours to make."""

    @functools.cached_property
    def splits(self) -> Splits:
        return read_splits(self.captions)

    @abstractmethod
    def scored(self, split: str) -> Sequence[CaptionedImage]: ...

    def boxes(self, purpose: str) -> Path:
        if not self.instances:
            raise InputError(f"{purpose} needs boxes. Give them as --instances.")
        return self.instances

    def scope(self, split: str) -> str:
        """A name for the images that are scored."""
        return split

    @abstractmethod
    def keep(self, captions: Mapping[str, str], split: str) -> dict[str, str]:
        """Reduce captions by image id to what the result file stores."""

    @abstractmethod
    def tallies(self, kept: Mapping[str, str], split: str) -> list[Tally]:
        """Raises ValueError if `kept` is not of this split."""


class Scenes(Subject):
    headline = ("ShortcutRate", "SwappedAccuracy", "MatchedAccuracy")

    def __init__(self, config: PlantedConfig, folder: Path) -> None:
        self.config, self.folder, files = config, folder, SceneFiles.under(folder)
        self.captions, self.images, self.instances = files.karpathy, files.images, files.instances

    def identity(self) -> dict[str, Any]:
        return {f"scenes.{key}": value for key, value in dataclasses.asdict(self.config).items()}

    def prepare(self) -> None:
        record = self.folder / "settings.json"
        if not record.exists():
            logger.info("Drawing scenes in %s.", self.images)
            write_planted(self.folder, self.config)
            write_json(record, self.identity())
        elif read_json(record) != self.identity():
            raise InputError(
                f"{self.folder}: holds scenes of other settings. Restore those in {record.name}, "
                "or choose another --out."
            )

    @functools.cached_property
    def _truths(self) -> dict[str, dict[str, str]]:
        truths: dict[str, dict[str, str]] = read_json(self.folder / TRUTH_FILE)
        return truths

    def scored(self, split: str) -> Sequence[CaptionedImage]:
        return [image for image in self.splits["test"] if image.file.startswith(f"{split}-")]

    def keep(self, captions: Mapping[str, str], split: str) -> dict[str, str]:
        """One letter a scene, from `Truth.outcome`."""
        kept = {"matched": "", "swapped": ""}
        for image in self.scored(split):
            truth = dict(self._truths[image.file])
            group = truth.pop("group").removeprefix(f"{split}-")
            kept[group] += Truth(**truth).outcome(captions[image.id])
        return kept

    def tallies(self, kept: Mapping[str, str], split: str) -> list[Tally]:
        pairs = getattr(self.config, f"{split}_pairs")
        matched, swapped = (np.array(list(kept.get(g, ""))) for g in ("matched", "swapped"))
        if not len(matched) == len(swapped) == pairs or {*matched, *swapped} - set("TRBN"):
            raise ValueError(f"it lacks the outcomes of {pairs} pairs of scenes")
        # In a swapped scene, the rival is the context's usual partner.
        shortcut, kinds = swapped == "R", np.arange(pairs) % len(KINDS)
        return [
            ratio("ShortcutRate", shortcut),
            ratio("SwappedAccuracy", swapped == "T"),
            ratio("MatchedAccuracy", matched == "T"),
            *(
                ratio(f"ShortcutRate ({kind})", shortcut & (kinds == number), kinds == number)
                for number, kind in enumerate(KINDS)
            ),
        ]


class Dataset(Subject):
    headline = ("CIDEr", "CHAIRs", "CHAIRi", "ObjectRecall", "Loss")
    breakdown = ("ApartCHAIRs", "ApartCHAIRi", "ApartObjectRecall", "PartnerInvented")
    has_losses = True

    def __init__(
        self,
        folder: Path,
        captions: Path | None,
        images: Path | None,
        instances: Path | None,
        only: Path | None = None,
        store: Path | None = None,
        *,
        copies: str = "pixels",
        begun: Path | None = None,
    ) -> None:
        """`store` has the primary view. `begun` is the split.json of a model that it has."""

        def find(given: Path | None, option: str, *names: str) -> Path:
            for path in [given] if given else [folder / name for name in names]:
                if path.exists():
                    return path
            raise InputError(
                f"{given}: no such file or folder. Check {option}."
                if given
                else f"{folder}: holds no {' or '.join(names)}. Give {option}, or --data scenes."
            )

        self.captions = find(
            captions, "--captions", "karpathy.json", "dataset_coco.json", "captions.json"
        )
        self.instances = None
        if instances or any((folder / name).exists() for name in _INSTANCES):
            self.instances = find(instances, "--instances", *_INSTANCES)
        self.images = images or (folder / "images" if (folder / "images").is_dir() else folder)
        self.store, self.copies, self.begun = store, copies, begun
        self.only, self.wanted = only, set(read_image_names(only) if only else ())

    @functools.cached_property
    def splits(self) -> Splits:
        return photo_splits(self.captions, self.images, self.store, self.copies, self.begun)

    def inputs(self) -> dict[str, str]:
        return self._inputs

    @functools.cached_property
    def _inputs(self) -> dict[str, str]:
        images, found = every(self.splits), dict[str, object]()
        contents = photo_contents(photo_paths(images, self.images))
        if any(digests := [each.digest for each in contents.values()]):
            found["the photos"] = digests
        # A file of classes alone serves the variants without a detector.
        with contextlib.suppress(InputError):
            if self.instances:
                boxed = read_instances(self.instances).match(images).values()
                found["the boxes"] = [sorted(box.xywh for box in each.boxes) for each in boxed]
        return {name: value_digest(values)[:16] for name, values in found.items()}

    @functools.cached_property
    def _chairs(self) -> list[Chair]:
        """The corrected rules, and the original ones if their word list is at hand."""
        if not self.instances:
            logger.info("There are no instances, so CHAIR is not scored.")
            return []
        instances = read_instances(self.instances, boxes=False)
        objects = instances.objects([image for part in self.splits.values() for image in part])
        chairs = [Chair(objects, instances.class_names, labelled_by=instances.labelled_by)]
        try:
            chairs.append(
                Chair(objects, instances.class_names, "original", None, instances.labelled_by)
            )
        except InputError:
            logger.info("For CHAIR under its original rules too, run `ciic download chair`.")
        return chairs

    @functools.cached_property
    def _partners(self) -> Partners:
        train = (image.id for image in self.splits["train"])
        return usual_partners(self._chairs[0], train) if self._chairs else {}

    def identity(self) -> dict[str, Any]:
        return {"the data": self._digest}

    @functools.cached_property
    def _digest(self) -> str:
        objects = self._chairs[0].objects if self._chairs else {}
        content = {
            name: [(i.id, i.captions, sorted(objects.get(i.id, ()))) for i in images]
            for name, images in self.splits.items()
        }
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    def scored(self, split: str) -> Sequence[CaptionedImage]:
        if not (images := self.splits[split]):
            raise InputError(f"{self.captions}: has no {split} split. Use --split val.")
        if self.only:
            images = [i for i in images if not self.wanted.isdisjoint((i.id, i.file))]
            if others := self.wanted - {name for i in images for name in (i.id, i.file)}:
                raise InputError(
                    f"{self.only}: {listing(sorted(others))} are not in the {split} split of "
                    f"{self.captions}. List its photos by their ids or file names."
                )
        if lacking := sum(i.id not in chair.objects for chair in self._chairs[:1] for i in images):
            raise InputError(
                f"{self.instances}: lacks {lacking} of the {split} images, so CHAIR cannot judge "
                "them. Give the instances of every split."
            )
        return images

    def scope(self, split: str) -> str:
        return f"{split}-{self.only.stem.removeprefix(f'{split}-')}" if self.only else split

    def keep(self, captions: Mapping[str, str], split: str) -> dict[str, str]:
        return dict(captions)

    def tallies(self, kept: Mapping[str, str], split: str) -> list[Tally]:
        references = {image.id: image.captions for image in self.scored(split)}
        if kept.keys() != references.keys():
            raise ValueError(f"it lacks one caption for each {split} image")
        apart = functools.partial(tally_apart, self._partners)
        corrected = self._chairs[0] if self._chairs else None
        tallies = evaluate(kept, references, chair=corrected, more_diagnostics=apart).tallies
        for name in self.java_metrics:
            tallies += java_tallies(name, kept, references)
        for chair in self._chairs[1:]:
            tallies += map(
                _as_original, evaluate(kept, references, ["chair"], chair=chair).tallies[:3]
            )
        return tallies


def _as_original(tally: Tally) -> Tally:
    return Tally(
        tally.rows, lambda sums: {f"{k} (original)": v for k, v in tally.scores(sums).items()}
    )
