"""A forecast of the n-grams that people would write of a photo, and so of a caption's CIDEr."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn
from tqdm import trange

from captioner.metrics.cider import SIGMA
from captioner.metrics.ngrams import ORDERS, Sentence, find
from captioner.metrics.tally import Array

from .pairwise import Frequencies

# The commonest n-grams, of those that enough photos have to say nothing of any one of them.
_GRAMS, _LEAST_PHOTOS = 20_000, 4
# Chosen on val. A hidden layer, or the other regions beside the whole photo, gained nothing.
_RANK, _DROPOUT, _RATE, _DECAY = 128, 0.3, 3e-3, 0.1
_BATCH, _EPOCHS, _STEPS = 128, 6, (100, 3000)
_LONGEST = 100


@dataclass(frozen=True)
class Forecast:
    """A softmax over M n-grams, of low rank. Only tensors, so that a checkpoint can hold it."""

    # Sorted, [M].
    hashes: Tensor
    # [R, D] and [R], from a photo's feature; then [M, R] and [M], to the n-grams' logits.
    project: Tensor
    offset: Tensor
    table: Tensor
    bias: Tensor
    # By a caption's length: the factor from the softmax to CIDEr-D, with its length penalty.
    scales: Tensor

    @classmethod
    def fit(
        cls, features: Tensor, corpus: Sequence[Sequence[Sentence]], frequencies: Frequencies
    ) -> Self:
        """From each photo's feature, [I, D], and its captions."""
        commonest = np.argsort(-frequencies.counts, kind="stable")[:_GRAMS]
        hashes = np.sort(
            frequencies.hashes[commonest[frequencies.counts[commonest] >= _LEAST_PHOTOS]]
        )
        captions, counts = [c for image in corpus for c in image], np.array(list(map(len, corpus)))
        owner = np.repeat(np.arange(len(corpus)), counts)
        means = sparse.csr_array(
            (1 / counts[owner], (owner, np.arange(len(owner)))), (len(corpus), len(owner))
        )
        targets = (means @ _vectors(captions, hashes, frequencies).tocsr()).astype(np.float32)

        spread, mean = torch.std_mean(features, dim=0, correction=0)
        spread = spread + 0.1 * spread.mean() + 1e-6
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            first, second = _trained((features - mean) / spread, targets, torch.from_numpy(counts))
        project = first.weight.detach() / spread
        gaps = np.arange(_LONGEST + 1)[:, None] - np.arange(_LONGEST + 1)
        lengths = np.bincount(np.minimum(list(map(len, captions)), _LONGEST), minlength=len(gaps))
        scales = np.exp(-(gaps**2) / (2 * SIGMA**2)) @ lengths / lengths.sum()
        scales *= 10 / ORDERS * targets.sum() / len(corpus)
        return cls(
            torch.from_numpy(hashes),
            project,
            first.bias.detach() - project @ mean,
            second.weight.detach().half(),
            second.bias.detach(),
            torch.from_numpy(scales),
        )

    def __call__(self, features: Tensor) -> Array:
        """[B, M] for photos' features [B, D]."""
        hidden = F.linear(features, self.project, self.offset)
        return F.linear(hidden, self.table.float(), self.bias).softmax(dim=1).numpy()

    def columns(self, words: Sequence[int], frequencies: Frequencies) -> dict[int, int]:
        """Where in a forecast each of these words is, for those that it knows."""
        found = _vectors([[word] for word in words], self.hashes.numpy(), frequencies)
        return {words[row]: int(column) for row, column in zip(*found.coords, strict=True)}

    def cider(
        self, grams: Array, captions: Sequence[Sentence], photos: Array, frequencies: Frequencies
    ) -> Array:
        """What each caption can expect against its photo's references, given `grams` [B, M]."""
        scales = self.scales.numpy()[np.minimum(list(map(len, captions)), _LONGEST)]
        vectors = _vectors(captions, self.hashes.numpy(), frequencies)
        rows, columns = vectors.coords
        products = vectors.data * grams[photos[rows], columns]
        expected: Array = scales * np.bincount(rows, products, len(captions))
        return expected


def _vectors(captions: Sequence[Sentence], hashes: Array, frequencies: Frequencies) -> Any:
    """Sparse, [captions, M]."""
    if not len(hashes):
        return sparse.coo_array((len(captions), 0))
    caption, said, weights = frequencies.vectors(captions)
    column, known = find(hashes, said)
    places = caption[known], column[known]
    return sparse.coo_array((weights[known], places), (len(captions), len(hashes)))


def _trained(features: Tensor, targets: Any, captions: Tensor) -> tuple[nn.Linear, nn.Linear]:
    first, second = nn.Linear(features.shape[1], _RANK), nn.Linear(_RANK, targets.shape[1])
    second.bias.data = torch.from_numpy(targets.mean(axis=0)).float().add(1e-9).log()
    groups: list[dict[str, Any]] = [
        {"params": [first.weight, second.weight], "weight_decay": _DECAY},
        {"params": [first.bias, second.bias], "weight_decay": 0},
    ]
    optimiser, batches = torch.optim.AdamW(groups, fused=True), list[Tensor]()
    steps = int(np.clip(_EPOCHS * math.ceil(len(features) / _BATCH), *_STEPS))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps, pct_start=0.1)
    for _ in trange(steps, desc="forecast", unit="step", delay=5):
        batches = batches or list(torch.randperm(len(features)).split(_BATCH))
        rows = batches.pop(0)
        logits = second(first(F.dropout(features[rows], _DROPOUT)))
        wanted = torch.from_numpy(targets[rows.numpy()].toarray())
        # Five captions say more than one, but not five times as much.
        weights = captions[rows].sqrt()
        optimiser.zero_grad()
        (-(wanted * logits.log_softmax(dim=1)).sum(dim=1) @ weights / weights.sum()).backward()
        optimiser.step()
        schedule.step()
    return first, second
