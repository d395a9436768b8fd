"""What consensus decoding keeps of the training split: its captions, and a key for each image."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ..metrics.pairwise import Frequencies
from ..modeling.inputs import ViewBatch
from .annotations import CaptionedImage
from .store import FeatureStore
from .vocabulary import Vocabulary

# Keys are principal components, so that those of all COCO take 58 MB.
_KEY_WIDTH, _FITTED_ON = 256, 10_000


@dataclass(frozen=True)
class Precedents:
    """Only tensors, so that a checkpoint can hold it."""

    # Whether an image's last region is the whole photo. If not, its regions' mean stands in.
    whole: Tensor
    # [D] and [D, K]: from that feature to a key. And the I training images' keys, [I, K].
    centre: Tensor
    axes: Tensor
    keys: Tensor
    # All captions' word ids, where each caption ends, and where each image's captions end.
    words: Tensor
    caption_ends: Tensor
    image_ends: Tensor
    # CIDEr's document frequencies.
    hashes: Tensor
    counts: Tensor

    @classmethod
    def gather(
        cls, train: Sequence[CaptionedImage], store: FeatureStore, vocabulary: Vocabulary
    ) -> Self:
        whole = store.has_whole()
        features = torch.empty(len(train), store.width)
        for row, image in enumerate(tqdm(train, desc="neighbours", unit="image", delay=5)):
            features[row] = _summary(torch.from_numpy(store.features(image.id)), whole)
        centre = features.mean(dim=0)
        sample = features[:: math.ceil(len(train) / _FITTED_ON)] - centre
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -_KEY_WIDTH:].clone()
        keys = F.normalize(features.sub_(centre) @ axes).half()

        corpus = vocabulary.encode_references(image.tokenized for image in train)
        captions = [caption for image in corpus for caption in image]
        words = torch.tensor([word for caption in captions for word in caption], dtype=torch.int32)
        ends = (torch.tensor([0, *map(len, each)]).cumsum(0) for each in (captions, corpus))
        frequencies = map(torch.from_numpy, Frequencies.of(corpus)[:2])
        return cls(torch.tensor(whole), centre, axes, keys, words, *ends, *frequencies)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor] | None) -> Self | None:
        return cls(**tensors) if tensors else None

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def without_captions(self) -> Self:
        """Only the frequencies, which are all that consensus by samples needs."""
        empty = {name: getattr(self, name)[..., :0].clone() for name in ("axes", "keys", "words")}
        ends = {name: getattr(self, name)[:0].clone() for name in ("caption_ends", "image_ends")}
        return replace(self, **empty, **ends)

    @property
    def has_captions(self) -> bool:
        return bool(len(self.words))

    @property
    def frequencies(self) -> Frequencies:
        return Frequencies(self.hashes.numpy(), self.counts.numpy(), len(self.keys))

    def captions(self, image: int) -> list[list[int]]:
        ends = self.caption_ends[self.image_ends[image] : self.image_ends[image + 1] + 1].tolist()
        return [self.words[start:end].tolist() for start, end in itertools.pairwise(ends)]

    def keys_of(self, primary: ViewBatch) -> Tensor:
        """[B, K], of unit length."""
        features = torch.stack([_summary(each, bool(self.whole)) for each in primary.by_image()])
        return F.normalize((features - self.centre) @ self.axes)


def _summary(regions: Tensor, whole: bool) -> Tensor:
    return regions[-1].float() if whole else regions.float().mean(dim=0)
