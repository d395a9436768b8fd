"""A second opinion on a photo, from the starter's classifier, its nouns and its forecast."""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from captioner.objects.classes import coco_words, with_plurals
from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest
from captioner.storage.memo import Memo

from ..runs.folder import STARTER
from ..runs.photo_model import PhotoModel
from ..views.pixels import to_pixels
from .colours import BASIC
from .language.claims import NUMBERS, PEOPLE
from .sightings import Wanted, open_photo, photo_digest

# A word's part of a forecast is not told apart below this.
_FLOOR = 1e-5


class Opinion(NamedTuple):
    # The log-odds of COCO's classes. For other names, their fit in standard deviations over all
    # nouns, if the starter has them.
    fits: dict[str, float]
    # The log of how much likelier people are to write a word of this photo than of any photo.
    lifts: dict[str, float]


class WholePhoto:
    def __init__(self, device: str) -> None:
        self.device, self.version = device, file_digest(STARTER)[:16]
        self.memo = Memo(cache_folder("sightings") / f"starter-{self.version}.sqlite")

    def __call__(self, batch: Sequence[Wanted]) -> list[Opinion]:
        """For readable photos."""
        keys = [f"{photo_digest(each.photo)} {sorted(each.names)}" for each in batch]
        asked = dict(zip(keys, batch, strict=True))
        found = self.memo(keys, lambda new: self._judged([asked[key] for key in new]))
        return [Opinion(*each) for each in found]

    @functools.cached_property
    def _starter(self) -> PhotoModel:
        return PhotoModel.load(None, self.device)

    @torch.no_grad()
    def _judged(self, batch: Sequence[Wanted]) -> list[Opinion]:
        checkpoint = self._starter.checkpoint
        names, precedents = checkpoint.names, checkpoint.precedents
        assert checkpoint.classifier
        assert names
        assert precedents
        assert precedents.forecast
        images = self._starter.batch([to_pixels(open_photo(each.photo)) for each in batch])
        wholes = torch.stack([each[-1] for each in images.primary.by_image()])
        cosines = names.cosines(wholes)[:, : len(names.counts)]
        fits = (cosines - cosines.mean(dim=1, keepdim=True)) / cosines.std(dim=1, keepdim=True)
        logits = checkpoint.classifier(images).tolist()
        forecasts = precedents.forecast(precedents.summaries(images.primary))
        usual = precedents.forecast.bias.softmax(dim=0).numpy()
        found = []
        for row, wanted in enumerate(batch):
            known = (name for name in wanted.names if name in names.numbers)
            values = {name: float(fits[row, names.numbers[name]]) for name in known}
            values |= zip(checkpoint.classifier_names, logits[row], strict=True)
            lifts = {
                name: np.log((forecasts[row, k].sum() + _FLOOR) / (usual[k].sum() + _FLOOR))
                for name, k in self._columns(wanted.names).items()
            }
            rounded = ({n: round(float(v), 3) for n, v in each.items()} for each in (values, lifts))
            found.append(Opinion(*rounded))
        return found

    def _columns(self, names: Collection[str]) -> dict[str, list[int]]:
        """In a forecast, those of all that can be claimed, and of these names."""
        own = with_plurals({name: name for name in names}).items()
        found: dict[str, list[int]] = {}
        for word, name in (*own, *_claimable()):
            if word in self._words:
                found.setdefault(name, []).append(self._words[word])
        return found

    @functools.cached_property
    def _words(self) -> dict[str, int]:
        checkpoint = self._starter.checkpoint
        precedents, words = checkpoint.precedents, checkpoint.vocabulary.words
        assert precedents
        assert precedents.forecast
        ids = {word: checkpoint.vocabulary.encode(word)[0] for word in words if word.isalpha()}
        columns = precedents.forecast.columns(list(ids.values()), precedents.frequencies)
        return {word: columns[k] for word, k in ids.items() if k in columns}


@functools.cache
def _claimable() -> Iterable[tuple[str, str]]:
    """Words, each with the class, colour, number or kind of person that it speaks for."""
    return [
        *with_plurals(dict(coco_words())).items(),
        *((colour, f"colour {colour}") for colour in BASIC),
        *((word, f"count {number}") for word, number in NUMBERS.items()),
        *((word, f"person {kind}") for word, kind in PEOPLE.items()),
        *((word, "person child") for word, kind in PEOPLE.items() if kind in ("boy", "girl")),
    ]
