"""What consensus decoding keeps of the training split: its captions, and a key for each image."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from captioner.data.images import CaptionedImage, split_again
from captioner.data.store import FeatureStore
from captioner.data.vocabulary import Vocabulary
from captioner.modeling.inputs import ViewBatch

from .forecast import Forecast
from .pairwise import Frequencies

# Keys are principal components, so that those of all COCO take 58 MB.
_KEY_WIDTH, _FITTED_ON = 256, 10_000


@dataclass(frozen=True)
class NeighbourIndex:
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
    forecast: Forecast | None = None

    @classmethod
    def gather(
        cls,
        train: Sequence[CaptionedImage],
        store: FeatureStore,
        vocabulary: Vocabulary,
        *,
        learns: bool = False,
    ) -> Self:
        whole = store.has_whole()
        features = torch.empty(len(train), store.width)
        for row, image in enumerate(tqdm(train, desc="neighbours", unit="image", delay=5)):
            features[row] = _summary(torch.from_numpy(store.features(image.id)), whole)
        centre = features.mean(dim=0)
        sample = features[:: math.ceil(len(train) / _FITTED_ON)] - centre
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -_KEY_WIDTH:].clone()
        keys = F.normalize((features - centre) @ axes).half()

        tokenized = (image.tokenized for image in split_again(train, vocabulary.splitting))
        corpus = vocabulary.encode_references(tokenized)
        captions = [caption for image in corpus for caption in image]
        words = torch.tensor([word for caption in captions for word in caption], dtype=torch.int32)
        caption_ends, image_ends = (
            torch.tensor([0, *map(len, each)]).cumsum(0) for each in (captions, corpus)
        )
        frequencies = Frequencies.of(corpus)
        hashes, counts = map(torch.from_numpy, frequencies[:2])
        forecast = Forecast.fit(features, corpus, frequencies) if learns else None
        return cls(
            torch.tensor(whole),
            centre,
            axes,
            keys,
            words,
            caption_ends,
            image_ends,
            hashes,
            counts,
            forecast,
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any] | None) -> Self | None:
        if not tensors:
            return None
        forecast = tensors.get("forecast")
        return cls(**{**tensors, "forecast": forecast and Forecast(**forecast)})

    def tensors(self) -> dict[str, Any]:
        return vars(self) | {"forecast": self.forecast and vars(self.forecast)}

    def without_captions(self) -> Self:
        """Only the frequencies and any forecast: all that consensus needs without neighbours."""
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

    def summaries(self, primary: ViewBatch) -> Tensor:
        """One feature for each image, [B, D]."""
        return torch.stack([_summary(each, bool(self.whole)) for each in primary.by_image()])

    def keys_of(self, primary: ViewBatch) -> Tensor:
        """[B, K], of unit length."""
        return F.normalize((self.summaries(primary) - self.centre) @ self.axes)


def _summary(regions: Tensor, whole: bool) -> Tensor:
    return regions[-1].float() if whole else regions.float().mean(dim=0)
