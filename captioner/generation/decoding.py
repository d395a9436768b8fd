"""Decoding options: beam size, consensus, sampling, banned words and limits on repetition."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Self

import torch
from torch import Tensor

from ..data.vocabulary import Vocabulary
from ..errors import InputError
from ..registry import has_ciic

CONSENSUS = ("none", "samples", "neighbours", "both", "learned")
# The kind, least and greatest value of each number. The last bounds only catch slips.
RANGES: dict[str, tuple[type, float, float]] = {
    "beam_size": (Integral, 1, 1000),
    "n_best": (Integral, 1, 1000),
    "length_penalty": (Real, -10, 10),
    "no_repeat": (Integral, 0, 1000),
    "top_k": (Integral, 1, 10**9),
    "top_p": (Real, 1e-6, 1),
    "temperature": (Real, 0.01, 100),
    "seed": (Integral, 0, 2**63 - 1),
    "check": (Real, 0, 1000),
}


@dataclass(frozen=True)
class Decoding:
    # None is the model's own, here and in `check`, `consensus` and `names`.
    beam_size: int | None = None
    n_best: int = 1
    # Captions rank by log-probability / length ** this.
    length_penalty: float = 0.0
    # No run of this many words comes twice; 0 allows any.
    no_repeat: int = 0
    banned: tuple[str, ...] = ()
    # Any of these three draws captions, in place of beam search.
    top_k: int | None = None
    top_p: float | None = None
    temperature: float | None = None
    seed: int = 0
    # These three are `ciic`'s. The weight of a `grounded` model's object penalty.
    check: float | None = None
    # One of CONSENSUS: the stand-in references by which a caption is chosen from the beam.
    consensus: str | None = None
    # Whether an unfamiliar photo gets a plain caption.
    names: bool | None = None

    def __post_init__(self) -> None:
        if self.consensus not in (None, *CONSENSUS):
            raise InputError(
                f"consensus must be one of {', '.join(CONSENSUS)}, not {self.consensus!r}."
            )
        if self.names not in (None, True, False):
            raise InputError(f"names must be true or false, not {self.names!r}.")
        for name in ("check", "consensus", "names"):
            if getattr(self, name) not in (None, 0, "none") and not has_ciic():
                raise InputError(
                    f"{name} needs the package `ciic`, which is not beside `captioner`."
                )
        if self.samples and self.consensus not in (None, "none"):
            raise InputError(
                "Consensus chooses among a beam's captions, and top-k, top-p and temperature "
                "draw captions instead. Leave one of the two out."
            )
        for name, (kind, least, greatest) in RANGES.items():
            value = getattr(self, name)
            if value is None and getattr(type(self), name) is None:
                continue
            if not (isinstance(value, kind) and least <= getattr(self, name) <= greatest):
                noun = "a whole number" if kind is Integral else "a number"
                raise InputError(
                    f"{name.replace('_', '-')} must be {noun} from {least} to {greatest}, "
                    f"not {value!r}."
                )

    @classmethod
    def of(cls, **options: Any) -> Self:
        """`banned` may be a list of words and phrases, or one text with commas between them."""
        banned = options.pop("banned", ())
        return cls(
            **options, banned=tuple(banned.split(",") if isinstance(banned, str) else banned)
        )

    @property
    def samples(self) -> bool:
        return (self.top_k, self.top_p, self.temperature) != (None, None, None)

    def constraints(self, vocabulary: Vocabulary) -> "Constraints | None":
        # A phrase with a word that the model lacks cannot be said anyway.
        phrases = [run for phrase in self.banned for run in vocabulary.ways_to_say(phrase)]
        if len({ids[0] for ids in phrases if len(ids) == 1}) == len(vocabulary.words):
            raise InputError("Every word that the model knows is banned. Allow at least one.")
        lengths = sorted(set(map(len, phrases)))
        banned = [torch.tensor([ids for ids in phrases if len(ids) == n]) for n in lengths]
        return Constraints(banned, self.no_repeat) if phrases or self.no_repeat else None


class ScoreProcessor:
    """Changes each word's scores during the search of one batch. Make it a dataclass."""

    def apply(self, scores: Tensor, said: Tensor) -> None:
        """Change, in place, the log-probabilities [B, K, V] of what follows `said` [B, K, T].

        The newest word of `said` is its last, and padding comes before the start token.
        """
        raise NotImplementedError

    def select(self, images: Tensor) -> Self:
        """For these rows of the batch alone, when the other images have finished."""
        return self


@dataclass(frozen=True)
class Constraints(ScoreProcessor):
    """Masks banned phrases and repeated n-grams."""

    # The phrases of each length, [P, length].
    banned: list[Tensor] = field(default_factory=list)
    no_repeat: int = 0

    def apply(self, scores: Tensor, said: Tensor) -> None:
        forbidden = [runs.expand(*said.shape[:2], -1, -1) for runs in self.banned]
        if 0 < self.no_repeat <= said.shape[2]:
            forbidden.append(said.unfold(2, self.no_repeat, 1))
        for runs in forbidden:
            if (start := said.shape[2] + 1 - runs.shape[3]) >= 0:
                begun = (runs[..., :-1] == said[:, :, None, start:]).all(dim=3)
                scores.scatter_add_(2, runs[..., -1], torch.where(begun, -math.inf, 0).to(scores))


def chances(scores: Tensor, decoding: Decoding) -> Tensor:
    """Sampling weights from log-probabilities [..., V], after temperature, top-k and top-p."""
    weights = (scores / decoding.temperature if decoding.temperature else scores).softmax(dim=-1)
    if decoding.top_k is None and decoding.top_p is None:
        return weights
    likeliest, words = weights.topk(min(decoding.top_k or 10**9, weights.shape[-1]))
    if decoding.top_p is not None:
        before = likeliest.cumsum(dim=-1) - likeliest
        likeliest = likeliest * (before < decoding.top_p * likeliest.sum(dim=-1, keepdim=True))
    return torch.zeros_like(weights).scatter_(-1, words, likeliest)
