"""Confounder dictionaries of your own: for each common word, the mean of the photos that have it.

ciic fit ... --plugin examples/own_dictionaries.py dictionaries.linguistic=word_photos
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ciic.plugins import DICTIONARIES, DictionaryTask


@dataclass
class Settings:
    words: int = 100


@DICTIONARIES.register("word_photos", Settings)
def word_photos(task: DictionaryTask, settings: Settings) -> dict[str, Any]:
    store, photos = task.store("primary"), defaultdict(list)
    common = task.vocabulary.words[: settings.words]
    for image in task.images:
        mean = store.features(image.id).mean(axis=0, dtype=np.float32)
        for word in set(" ".join(image.tokenized).split()).intersection(common):
            photos[word].append(mean)
    return {word: np.mean(photos[word], axis=0) for word in common}
