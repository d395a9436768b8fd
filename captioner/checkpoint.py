"""Checkpoints: the weights, config and vocabulary in one file that loads without running code."""

import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .config import Config, config_from_dict, require_ciic_for
from .data.contents import Marks
from .data.looks import as_rows, of_row
from .data.store import Provenance
from .data.vocabulary import Vocabulary
from .errors import InputError, listing
from .modeling.model import CIIC, Tables, build_model
from .registry import EXTRAS
from .storage.digests import file_digest
from .storage.stage_records import StageRecord
from .storage.tensor_files import read_tensors, write_tensors

logger = logging.getLogger(__name__)

FORMAT = "ciic-captioner"
VERSION = 2
STAGES = ("xe", "scst")
# In SCST's record, the model that it began from.
FROM_XE = "xe/best.pt"


class ViewInfo(NamedTuple):
    width: int
    fingerprint: str
    description: str


class Extra:
    """A checkpoint's further entries. Register a function that makes one from a stored payload."""

    def payload(self) -> dict[str, Any]:
        """Tensors and built-in types, under keys of its own."""
        return {}

    def weights(self) -> dict[str, torch.Tensor]:
        """Tensors that are stored among the model's, under names of its own."""
        return {}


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
    # The marks of the photos that it, and any model that it began from, was trained on.
    seen: Marks | None = None
    # `config.model_code()`, as it was in training.
    code: dict[str, str] = field(default_factory=dict)
    # By their registered names.
    extras: dict[str, Extra] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        write_tensors(path, FORMAT, VERSION, self.payload())

    def weights(self) -> dict[str, torch.Tensor]:
        weights = dict(self.model.state_dict())
        for extra in self.extras.values():
            weights |= extra.weights()
        return weights

    def payload(self) -> dict[str, Any]:
        digests = sorted(mark for mark in self.seen or () if isinstance(mark, int))
        looks = sorted(mark for mark in self.seen or () if isinstance(mark, bytes))
        extras = {
            key: value for each in self.extras.values() for key, value in each.payload().items()
        }
        return extras | {
            "config": dataclasses.asdict(self.config),
            "vocabulary": self.vocabulary.words,
            "views": {name: view._asdict() for name, view in self.views.items()},
            "weights": self.weights(),
            "stage": self.stage,
            "step": self.step,
            "val_scores": self.val_scores,
            "training": self.training,
            "visual_names": list(self.visual_names),
            "seen": None if self.seen is None else torch.tensor(digests, dtype=torch.long),
            "code": self.code,
            "looks": torch.tensor(as_rows(looks)),
        }

    @classmethod
    def load(cls, path: str | Path) -> "Checkpoint":
        """The checkpoint, with its model on the CPU and in evaluation mode."""
        return cls.from_payload(read_tensors(Path(path), FORMAT, VERSION), path)

    @classmethod
    def from_payload(cls, saved: dict[str, Any], path: str | Path) -> "Checkpoint":
        config = config_from_dict(saved["config"], str(path))
        vocabulary = Vocabulary(saved["vocabulary"], config.data.splitting)
        views = {name: ViewInfo(**view) for name, view in saved["views"].items()}
        widths = {name: view.width for name, view in views.items()}
        # Building draws initial weights, and loading should leave the caller's random state.
        with torch.random.fork_rng(devices=[]):
            try:
                require_ciic_for(config)
                tables = Tables.from_weights(saved["weights"])
                model = build_model(config, len(vocabulary), widths, tables)
            except InputError as error:
                raise InputError(f"{path}: its model cannot be built. {error}") from error
        extras: dict[str, Extra] = EXTRAS.make_all(config.plugins, saved)
        of_extras = {name for extra in extras.values() for name in extra.weights()}
        weights = {name: each for name, each in saved["weights"].items() if name not in of_extras}
        _load_weights(model, weights, path)
        checkpoint = cls(
            config,
            vocabulary,
            views,
            model.eval(),
            stage=saved["stage"],
            step=saved["step"],
            val_scores=saved["val_scores"],
            training=saved["training"],
            visual_names=saved.get("visual_names", ()),
            seen=_stored_marks(saved),
            code=saved.get("code", {}),
            extras=extras,
        )
        if changed := checkpoint.changed_code():
            _warn_once(f"{path}: {changed} has changed since it was trained. So may its captions.")
        return checkpoint

    def changed_code(self) -> str:
        now = self.config.model_code()
        return " and ".join(name for name, old in self.code.items() if now.get(name, old) != old)

    def require_view(self, name: str, provenance: Provenance, source: Path) -> None:
        """Refuse features from another extractor than the model was trained with."""
        view = self.views[name]
        if provenance.fingerprint != view.fingerprint:
            raise InputError(
                f"{source}: comes from another extractor ({provenance.description}, "
                f"{provenance.fingerprint}) than the {name} view that the model was trained on "
                f"({view.description}, {view.fingerprint}). Use that one, or train in a new folder."
            )


_warn_once = functools.cache(logger.warning)


def _load_weights(model: CIIC, weights: dict[str, torch.Tensor], path: str | Path) -> None:
    stored = {name: each.shape for name, each in weights.items()}
    wanted = {name: each.shape for name, each in model.state_dict().items()}
    if odd := sorted(name for name in stored | wanted if stored.get(name) != wanted.get(name)):
        raise InputError(
            f"{path}: its weights do not fit its model, at {listing(odd, 2)}. It is damaged, "
            "or a plug-in has changed since it was trained."
        )
    model.load_state_dict(weights)


def _stored_marks(saved: dict[str, Any]) -> Marks | None:
    if saved.get("seen") is None:
        return None
    looks = map(of_row, saved.get("looks", torch.empty(0)).numpy())
    return frozenset([*saved["seen"].tolist(), *looks])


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
