"""Nouns as an image-text model embeds them, and which of them a photo shows."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from captioner.data.vocabulary import Vocabulary
from captioner.data.words import split_words

from ...objects.nouns import forms_of
from ..spelling import Spelling
from .lists import USUAL, Wording

# Chosen on val, for SigLIP's cosines. The second favours the usual word over a rare one.
_SHARPNESS, _PER_ZIPF = 100, 0.004


@dataclass(frozen=True)
class Names:
    # The N nouns come first.
    entries: Sequence[Wording]
    # [entries, D], in the space of the whole photo's feature.
    vectors: Tensor
    # [N]: how many training photos show each noun.
    counts: Tensor

    def payload(self) -> dict[str, Any]:
        entries = list(map(list, self.entries))
        return {"entries": entries, "vectors": self.vectors.half(), "counts": self.counts}

    @classmethod
    def from_payload(cls, saved: Mapping[str, Any]) -> Self:
        entries = [Wording(*each) for each in saved["entries"]]
        return cls(entries, saved["vectors"].float(), saved["counts"])

    def cosines(self, wholes: Tensor) -> Tensor:
        """[B, entries], for the features [B, D] of whole photos."""
        return F.normalize(wholes.float()) @ self.vectors.T

    def fits(self, wholes: Tensor) -> Tensor:
        """[B, N]: the nouns' cosines, in standard deviations over all of them."""
        cosines = self.cosines(wholes)[:, : len(self.counts)]
        spread, mean = torch.std_mean(cosines, dim=1, keepdim=True)
        return (cosines - mean) / spread

    def chances(self, cosines: Tensor) -> Tensor:
        """[B, N]: that each noun is the best name for the photo."""
        return (_SHARPNESS * (cosines[:, : len(self.counts)] + self._usual)).softmax(dim=1)

    def with_narrower(self, chances: Tensor) -> Tensor:
        """[B, N]: each noun's chance with those of its kinds. A robin's counts for "bird"."""
        narrow, wide = self._pairs
        return torch.zeros_like(chances).index_add_(1, wide, chances[:, narrow])

    def lineage(self, noun: int) -> Iterator[int]:
        """The noun, and then each wider one."""
        yield noun
        if wider := self.entries[noun].wider:
            yield from self.lineage(self.numbers[wider])

    def said(self, caption: str) -> list[int]:
        """The nouns in a caption, in the singular or the plural."""
        words = split_words(caption)
        runs = (" ".join(words[k : k + n]) for n in (1, 2, 3) for k in range(len(words)))
        return [self.numbers[self._forms[run]] for run in runs if run in self._forms]

    def spelling(self, own: Spelling, vocabulary: Vocabulary) -> Spelling:
        """A model's own, with our capitals and hyphens for the words that it lacks."""
        marked = [e.words for e in self.entries if e.words != " ".join(split_words(e.words))]
        words = Vocabulary(sorted({word for text in marked for word in split_words(text)}))
        # Twice, since one use is taken for a slip.
        ours = Spelling.learn((f"Of {text} here" for text in 2 * marked), words)
        return own.over(ours, set(vocabulary.words))

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {entry.name: k for k, entry in enumerate(self.entries[: len(self.counts)])}

    @functools.cached_property
    def narrower(self) -> dict[str, list[int]]:
        """The nouns right below each one. Under "" are those that have no wider noun."""
        return self._grouped(entry.wider for entry in self.entries[: len(self.counts)])

    @functools.cached_property
    def of_kind(self) -> dict[str, list[int]]:
        return self._grouped(entry.kind for entry in self.entries)

    @staticmethod
    def _grouped(keys: Iterator[str]) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for number, key in enumerate(keys):
            groups[key].append(number)
        return dict(groups)

    @functools.cached_property
    def _forms(self) -> dict[str, str]:
        return forms_of(self.numbers)

    @functools.cached_property
    def _usual(self) -> Tensor:
        zipf = torch.tensor([entry.zipf for entry in self.entries[: len(self.counts)]])
        return _PER_ZIPF * zipf.clamp_max(USUAL)

    @functools.cached_property
    def _pairs(self) -> tuple[Tensor, ...]:
        pairs = [(noun, wide) for noun in range(len(self.counts)) for wide in self.lineage(noun)]
        return torch.tensor(pairs).unbind(dim=1)
