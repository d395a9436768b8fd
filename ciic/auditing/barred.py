"""Keeping words from single images during a search, to see what else they would get."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from captioner.generation.decoding import ScoreProcessor


@dataclass(frozen=True)
class Barred(ScoreProcessor):
    """Words and phrases that single images may not get. Of those that fit, the longest decides."""

    # [B, V] and [B, P]: positive where barred, negative where allowed after all, by length.
    words: Tensor
    votes: Tensor
    # [P, L]: the phrases, padded on the left with -1.
    phrases: Tensor

    @classmethod
    def of(cls, images: Sequence[Mapping[tuple[int, ...], bool]], vocabulary: int) -> Self:
        """From whether each run of ids is barred, for each image."""
        runs = sorted({run for image in images for run in image if len(run) > 1})
        longest, words = max(map(len, runs), default=1), torch.zeros(len(images), vocabulary)
        for row, image in enumerate(images):
            words[row, [run[0] for run, bars in image.items() if bars and len(run) == 1]] = 1
        signs = {True: 1.0, False: -1.0, None: 0.0}
        votes = [[signs[image.get(run)] * 2 ** len(run) for run in runs] for image in images]
        phrases = [[-1] * (longest - len(run)) + list(run) for run in runs]
        return cls(words, torch.tensor(votes), torch.tensor(phrases).long().view(-1, longest))

    def select(self, images: Tensor) -> Self:
        return type(self)(self.words[images], self.votes[images], self.phrases)

    def apply(self, scores: Tensor, said: Tensor) -> None:
        starts = self.phrases[:, :-1]
        padded = torch.nn.functional.pad(said, (starts.shape[1], 0), value=-2)
        last = padded[:, :, None, said.shape[2] :]
        begun = ((starts == last) | (starts == -1)).all(dim=3)
        votes = self.words[:, None].repeat(1, said.shape[1], 1)
        votes.index_add_(2, self.phrases[:, -1], begun * self.votes[:, None])
        scores.masked_fill_(votes > 0, -math.inf)
