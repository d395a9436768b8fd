"""What our additions keep in a checkpoint, as its extra entries."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from captioner.checkpoint import Checkpoint, Extra

from ..seams import ADDITIONS
from .classifier import ObjectClassifier
from .confidence import Confidence
from .naming.evidence import NounEvidence
from .naming.names import Names
from .naming.plain import Namer
from .neighbour_index import NeighbourIndex
from .spelling import Spelling

# The start of the stored names of the object classifier's weights.
CLASSIFIER = "evidence."


@dataclass
class Additions(Extra):
    spelling: Spelling = field(default_factory=Spelling)
    # A `grounded` model's, fitted before training. Its classes' names may be unrecorded.
    classifier: ObjectClassifier | None = None
    classifier_names: Sequence[str] = ()
    # For consensus decoding. A model that was trained without it may be told how to get them.
    neighbour_index: NeighbourIndex | None = None
    gather_neighbour_index: Callable[[], NeighbourIndex] | None = None
    # `ciic fit` finds these after training, and keeps them beside the checkpoints.
    confidence: Confidence | None = None
    names: Names | None = None

    @classmethod
    def from_payload(cls, saved: dict[str, Any]) -> Self:
        return cls(
            Spelling(**saved.get("spelling", {})),
            ObjectClassifier.from_weights(saved["weights"], CLASSIFIER),
            saved.get("evidence_names", ()),
            NeighbourIndex.from_tensors(saved.get("precedents")),
        )

    def payload(self) -> dict[str, Any]:
        return {
            "precedents": self.neighbour_index and self.neighbour_index.tensors(),
            "spelling": dataclasses.asdict(self.spelling),
            "evidence_names": list(self.classifier_names),
        }

    def weights(self) -> dict[str, Tensor]:
        return self.classifier.state_dict(prefix=CLASSIFIER) if self.classifier else {}


def additions(checkpoint: Checkpoint) -> Additions:
    """Its own, to read or to change."""
    own = checkpoint.extras.setdefault(ADDITIONS, Additions())
    assert isinstance(own, Additions)
    return own


def with_additions(checkpoint: Checkpoint, **changes: Any) -> Checkpoint:
    """A copy that shares the model, and in which some of the additions are others."""
    changed = dataclasses.replace(additions(checkpoint), **changes)
    return dataclasses.replace(checkpoint, extras=checkpoint.extras | {ADDITIONS: changed})


class Grounds:
    """What a model's additions see in photos. Ranking and rating share one, to see it only once."""

    def __init__(self, checkpoint: Checkpoint, banned: Sequence[str] = ()) -> None:
        self.own, self.vocabulary, self.banned = (
            additions(checkpoint),
            checkpoint.vocabulary,
            banned,
        )

    @functools.cached_property
    def nouns(self) -> NounEvidence | None:
        """Only a `grounded` model with a forecast has it."""
        own = self.own
        if not (own.classifier and own.neighbour_index and own.neighbour_index.forecast):
            return None
        return NounEvidence(self.vocabulary, own.neighbour_index, own.classifier, own.names)

    @functools.cached_property
    def namer(self) -> Namer | None:
        names = self.own.names
        return Namer(names, self.vocabulary, self.own.classifier, self.banned) if names else None
