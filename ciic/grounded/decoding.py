"""Our additions in search: the object penalty, and a ranker for consensus and plain captions."""

from dataclasses import dataclass

import torch

from captioner.checkpoint import Checkpoint
from captioner.errors import InputError
from captioner.generation.inference import Candidate, Ranker, SearchedBatch, SearchTask
from captioner.generation.search import Members, ensemble_sample
from captioner.registry import RANKERS

from .additions import Grounds, additions
from .classifier import Doubts, Findings, ObjectClassifier
from .consensus import BEAM_SIZE, SAMPLES, SAMPLING, Beam, Consensus, sample_uniforms
from .naming.evidence import supported
from .naming.plain import Namer
from .neighbour_index import NeighbourIndex


def penalty_weight(task: SearchTask) -> float:
    """`check`, as it was asked for or else as the model has it."""
    asked = task.decoding.check
    return task.checkpoints[0].config.decode.check if asked is None else asked


def consensus_kind(task: SearchTask) -> str:
    if task.decoding.samples:
        return "none"
    return task.decoding.consensus or task.checkpoints[0].config.decode.consensus


@dataclass(frozen=True)
class ObjectPenalty:
    """Gives each batch its processor, which makes naming a doubtful object cost."""

    classifier: ObjectClassifier
    # The member of an ensemble whose views the classifier reads.
    member: int
    weight: float

    def __call__(self, members: Members) -> Doubts:
        return self.classifier.doubts(self._logits(members), self.weight)

    def findings(self, members: Members) -> Findings:
        return self.classifier.findings(self._logits(members))

    def _logits(self, members: Members) -> torch.Tensor:
        _, images = members[self.member]
        logits: torch.Tensor = self.classifier(images)
        return logits


def open_object_penalty(task: SearchTask) -> ObjectPenalty | None:
    """An ensemble's members share their vocabulary, so the first that has a classifier serves."""
    weight = penalty_weight(task)
    for member, checkpoint in enumerate(task.checkpoints):
        if classifier := additions(checkpoint).classifier:
            classifier.to(checkpoint.model.device)
            return ObjectPenalty(classifier, member, weight) if weight else None
    if task.decoding.check:
        raise InputError("check, the object penalty, needs a model trained with grounded=true.")
    return None


def open_ranker(task: SearchTask) -> "BeamRanker | None":
    ranker = BeamRanker(task)
    return ranker if ranker.consensus or ranker.namer else None


class BeamRanker(Ranker):
    """Orders a beam by consensus, and then puts a plain caption first where that is the safer."""

    def __init__(self, task: SearchTask) -> None:
        first, self.decoding = task.checkpoints[0], task.decoding
        self.vocabulary, self.max_words = first.vocabulary, first.config.decode.word_limit()
        self.kind, self.weight = consensus_kind(task), penalty_weight(task)
        self.grounds = Grounds(first, self.decoding.banned)
        self.penalty = open_object_penalty(task)
        self.namer = self.grounds.namer if _wants_names(task) else None
        self.consensus, self.nouns = None, None
        if self.kind == "none":
            return
        self.consensus = Consensus(_neighbour_index(first, self.kind), self.vocabulary)
        self.nouns = self.grounds.nouns if self.weight else None
        self.needs_whole_beam = True
        self.samples = SAMPLES if self.kind in ("samples", "both") else 0
        if first.config.decode.consensus == "none":
            self.least_beam_size = BEAM_SIZE

    def __call__(self, batch: SearchedBatch, found: list[list[Candidate]]) -> list[list[Candidate]]:
        if self.consensus:
            found = self._by_consensus(self.consensus, batch, found)
        if self.namer:
            found = self._with_plain_captions(self.namer, batch, found)
        return found

    def _by_consensus(
        self, consensus: Consensus, batch: SearchedBatch, found: list[list[Candidate]]
    ) -> list[list[Candidate]]:
        primary, held = batch.images.primary, consensus.neighbour_index
        findings = self.penalty.findings(batch.members) if self.penalty else None
        nouns = self.nouns(batch.images) if self.nouns else None
        beams = [Beam([each.hypothesis for each in own if each.hypothesis]) for own in found]
        if self.samples:
            samples = ensemble_sample(
                batch.members,
                SAMPLES,
                self.max_words,
                processors=batch.processors,
                decoding=SAMPLING,
                uniforms=sample_uniforms(self.max_words, int(self.decoding.seed)),
            )
            beams = [beam._replace(samples=own) for beam, own in zip(beams, samples, strict=True)]
        if self.kind in ("neighbours", "both"):
            pairs = zip(beams, consensus.neighbours(primary), strict=True)
            beams = [beam._replace(neighbours=own) for beam, own in pairs]
        forecasts = None
        if self.kind == "learned" and held.forecast:
            forecasts = nouns.forecasts if nouns else held.forecast(held.summaries(primary))
        # A plug-in's ranker may choose among all of them.
        most = self.decoding.n_best if len(RANKERS.names()) == 1 else None
        ranked = consensus.rank(beams, forecasts, findings, self.weight, nouns, most)
        decode = self.vocabulary.decode
        return [[Candidate(decode(h.ids), score, h) for h, score in order] for order in ranked]

    def _with_plain_captions(
        self, namer: Namer, batch: SearchedBatch, found: list[list[Candidate]]
    ) -> list[list[Candidate]]:
        """A plain caption takes the score of the one that it displaces."""
        best = [image[0].caption for image in found]
        is_unsupported = [False] * len(best)
        if self.nouns:
            nouns, texts = self.nouns(batch.images), map(self.vocabulary.split, best)
            is_unsupported = [not supported(text, nouns.of(k)) for k, text in enumerate(texts)]
        plain = namer.instead(batch.images, best, is_unsupported)
        for candidates, caption in zip(found, plain, strict=True):
            if caption:
                others = [each for each in candidates if each.caption != caption]
                candidates[:] = [Candidate(caption, candidates[0].score), *others]
        return found


def _wants_names(task: SearchTask) -> bool:
    decoding = task.decoding
    if decoding.names and not additions(task.checkpoints[0]).names:
        raise InputError("This model has no nouns. Run its `ciic fit` with decode.names=true.")
    # Whoever samples asks for the captioner's own words.
    return not decoding.samples if decoding.names is None else decoding.names


def _neighbour_index(checkpoint: Checkpoint, kind: str) -> NeighbourIndex:
    own = additions(checkpoint)
    if own.neighbour_index:
        held = own.neighbour_index
    elif own.gather_neighbour_index:
        held = own.gather_neighbour_index()
    else:
        raise InputError(
            "Consensus needs the training captions, and this checkpoint holds none. Load it from "
            "its run folder, or train with decode.consensus=both."
        )
    if kind == "learned" and not held.forecast:
        raise InputError("Learned consensus needs a model trained with decode.consensus=learned.")
    if kind in ("neighbours", "both") and not held.has_captions:
        raise InputError(
            f"Consensus by {kind} needs the training captions, which this model was exported "
            "without. Use samples or none."
        )
    return held
