"""Checkpoints: the weights, config and vocabulary in one file that loads without running code."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ciic.grounded.classifier import ObjectClassifier
from ciic.grounded.confidence import Confidence
from ciic.grounded.naming.evidence import NounEvidence
from ciic.grounded.naming.names import Names
from ciic.grounded.precedents import Precedents
from ciic.grounded.spelling import Spelling

from .config import Config, config_from_dict
from .data.contents import Marks
from .data.looks import as_rows, of_row
from .data.store import Provenance
from .data.vocabulary import Vocabulary
from .errors import InputError, listing
from .modeling.model import CIIC, Tables, build_model
from .storage.digests import file_digest
from .storage.stage_records import StageRecord
from .storage.tensor_files import read_tensors, write_tensors

logger = logging.getLogger(__name__)

FORMAT = "ciic-captioner"
VERSION = 2
STAGES = ("xe", "scst")
# In SCST's record, the model that it began from.
FROM_XE = "xe/best.pt"
# The start of the stored names of the object classifier's weights.
CLASSIFIER = "evidence."


class ViewInfo(NamedTuple):
    width: int
    fingerprint: str
    description: str


@dataclass
class Checkpoint:
    config: Config
    vocabulary: Vocabulary
    views: dict[str, ViewInfo]
    model: CIIC
    stage: str = "xe"
    step: int = 0
    val_scores: dict[str, float] = field(default_factory=dict)
    # The optimiser, data position and random state; only in last.pt.
    training: dict[str, Any] | None = None
    # The class of each of D1's entries, where they have one.
    visual_names: Sequence[str] = ()
    # For consensus decoding. A model that was trained without it may be told how to get them.
    precedents: Precedents | None = None
    gather_precedents: Callable[[], Precedents] | None = None
    spelling: Spelling = field(default_factory=Spelling)
    # A `grounded` model's, fitted before training. Its classes' names may be unrecorded.
    classifier: ObjectClassifier | None = None
    classifier_names: Sequence[str] = ()
    # The marks of the photos that it, and any model that it began from, was trained on.
    seen: Marks | None = None
    # `ciic fit` finds these after training, and keeps them beside the checkpoints.
    confidence: Confidence | None = None
    names: Names | None = None

    def nouns(self) -> NounEvidence | None:
        """A `grounded` model's evidence for every noun, which needs a forecast."""
        if not (self.classifier and self.precedents and self.precedents.forecast):
            return None
        return NounEvidence(self.vocabulary, self.precedents, self.classifier, self.names)

    def save(self, path: Path) -> None:
        write_tensors(path, FORMAT, VERSION, self.payload())

    def weights(self) -> dict[str, torch.Tensor]:
        classifier = self.classifier.state_dict(prefix=CLASSIFIER) if self.classifier else {}
        return {**self.model.state_dict(), **classifier}

    def payload(self) -> dict[str, Any]:
        digests = sorted(mark for mark in self.seen or () if isinstance(mark, int))
        looks = sorted(mark for mark in self.seen or () if isinstance(mark, bytes))
        return {
            "config": dataclasses.asdict(self.config),
            "vocabulary": self.vocabulary.words,
            "views": {name: view._asdict() for name, view in self.views.items()},
            "weights": self.weights(),
            "stage": self.stage,
            "step": self.step,
            "val_scores": self.val_scores,
            "training": self.training,
            "visual_names": list(self.visual_names),
            "precedents": self.precedents and self.precedents.tensors(),
            "spelling": dataclasses.asdict(self.spelling),
            "seen": None if self.seen is None else torch.tensor(digests, dtype=torch.long),
            "looks": torch.tensor(as_rows(looks)),
            "evidence_names": list(self.classifier_names),
        }

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        """The checkpoint, with its model on the CPU and in evaluation mode."""
        return cls.from_payload(read_tensors(Path(path), FORMAT, VERSION), path)

    @classmethod
    def from_payload(cls, saved: dict[str, Any], path: str | Path) -> "Checkpoint":
        config = config_from_dict(saved["config"], str(path))
        vocabulary = Vocabulary(saved["vocabulary"])
        views = {name: ViewInfo(**view) for name, view in saved["views"].items()}
        widths = {name: view.width for name, view in views.items()}
        # Building draws initial weights, and loading should leave the caller's random state.
        with torch.random.fork_rng(devices=[]):
            try:
                tables = Tables.from_weights(saved["weights"])
                model = build_model(config, len(vocabulary), widths, tables)
            except InputError as error:
                raise InputError(f"{path}: its model cannot be built. {error}") from error
        weights = {k: v for k, v in saved["weights"].items() if not k.startswith(CLASSIFIER)}
        shapes = [{k: v.shape for k, v in each.items()} for each in (weights, model.state_dict())]
        if odd := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
            raise InputError(
                f"{path}: its weights do not fit its model, at {listing(odd, 2)}. It is damaged, "
                "or a plug-in has changed since it was trained."
            )
        model.load_state_dict(weights)
        rest = {key: saved[key] for key in ("stage", "step", "val_scores", "training")}
        rest["precedents"] = Precedents.from_tensors(saved.get("precedents"))
        rest["spelling"] = Spelling(**saved.get("spelling", {}))
        rest["classifier"] = ObjectClassifier.from_weights(saved["weights"], CLASSIFIER)
        rest["classifier_names"] = saved.get("evidence_names", ())
        if saved.get("seen") is not None:
            looks = map(of_row, saved.get("looks", torch.empty(0)).numpy())
            rest["seen"] = frozenset([*saved["seen"].tolist(), *looks])
        names = saved.get("visual_names", ())
        return cls(config, vocabulary, views, model.eval(), **rest, visual_names=names)

    def require_view(self, name: str, provenance: Provenance, source: Path) -> None:
        """Refuse features from another extractor than the model was trained with."""
        view = self.views[name]
        if provenance.fingerprint != view.fingerprint:
            raise InputError(
                f"{source}: comes from another extractor ({provenance.description}, "
                f"{provenance.fingerprint}) than the {name} view that the model was trained on "
                f"({view.description}, {view.fingerprint}). Use that one, or train in a new folder."
            )


def stored_config(path: Path) -> Config:
    """Without building the model."""
    return config_from_dict(read_tensors(path, FORMAT, VERSION)["config"], str(path))


def scst_is_stale(folder: Path) -> bool:
    """Whether XE's best model has changed since SCST began from it."""
    start, record = folder / "xe" / "best.pt", StageRecord(folder / "scst")
    known = start.is_file() and FROM_XE in record.read()
    return known and bool(record.changed({FROM_XE: file_digest(start)}))


def best_checkpoint(folder: Path) -> Path:
    """The best.pt, of XE or of SCST, with the highest score on val."""
    paths = [path for stage in STAGES if (path := folder / stage / "best.pt").is_file()]
    if scst_is_stale(folder):
        logger.warning("%s: SCST began from an earlier XE model, so it is not used.", folder)
        paths = paths[:1]
    if not paths:
        raise InputError(f"{folder}: no trained captioner there (xe/best.pt). Train one first.")
    if len(paths) == 1:
        return paths[0]
    xe, scst = (read_tensors(path, FORMAT, VERSION) for path in paths)
    score = scst["config"].get("select", "CIDEr")
    is_better = scst["val_scores"][score] >= xe["val_scores"].get(score, -math.inf)
    return paths[1] if is_better else paths[0]
