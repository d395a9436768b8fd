"""Building the sources of D1 and D2, and the word vectors, from the training data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..config import Config
from ..data.batches import require_features
from ..data.images import CaptionedImage
from ..data.store import FeatureStore
from ..data.vocabulary import Vocabulary
from ..errors import InputError
from ..modeling.model import Tables
from ..modeling.tokens import SPECIALS
from ..registry import DICTIONARIES

# k-means sees at most this many regions for each centre.
_SAMPLES_PER_CENTRE = 100
# A region is confident if it has this part of its class's best score. Detectors' scores differ
# too much in scale for a fixed threshold.
_CONFIDENT = 0.5
logger = logging.getLogger(__name__)

_OURS = ("class_means", "kmeans", "words")


@dataclass(frozen=True)
class DictionaryTask:
    """What a registered dictionary is made from."""

    images: Sequence[CaptionedImage]
    vocabulary: Vocabulary
    config: Config
    # [V, d_e] by word id; None with one-hot words.
    word_vectors: Tensor | None

    def store(self, view: str) -> FeatureStore:
        """The features of the "primary" or the "iod" view."""
        if not (path := getattr(self.config.data, view)):
            raise InputError(f"The dictionaries need the {view} view. Set data.{view}.")
        require_features(store := FeatureStore(path), self.images)
        return store


def build_tables(
    config: Config,
    vocabulary: Vocabulary,
    train: Sequence[CaptionedImage],
    before: Tables | None = None,
) -> Tables:
    """A plug-in's dictionary is taken from `before`, so that fine-tuning does without it."""
    vectors, settings = None, config.dictionaries
    if config.model.words == "glove":
        from ..data.word_vectors import read_word_vectors

        path = Path(config.data.glove)
        vectors = torch.from_numpy(read_word_vectors(path, vocabulary, config.seed))
    if config.model.intervention == "none":
        return Tables(vectors)
    task = DictionaryTask(train, vocabulary, config, vectors)
    if before and settings.visual not in _OURS:
        visual, names = before.visual, before.visual_names
    else:
        visual, names = _entries(settings.visual, task)
    if before and settings.linguistic not in _OURS:
        linguistic = before.linguistic
    else:
        linguistic = _entries(settings.linguistic, task)[0]
    if visual is None:
        raise InputError(f"dictionaries.visual: {settings.visual} gives no entries here.")
    if len(visual) == 1:
        logger.warning(
            "D1 has a single entry, so its expectation is a constant, and it cannot act. With "
            "dictionaries.visual=kmeans, it has dictionaries.visual_size entries."
        )
    if settings.random:
        visual, names = noise_like(visual, config.seed), ()
        linguistic = None if linguistic is None else noise_like(linguistic, config.seed + 1)
    return Tables(vectors, visual, linguistic, names)


def _entries(name: str, task: DictionaryTask) -> tuple[Tensor | None, tuple[str, ...]]:
    """A registered dictionary gives a matrix, vectors by name, or None for a learned table."""
    if (made := DICTIONARIES.make(name, task.config.plugins, task)) is None:
        return None, ()
    names = tuple(map(str, made)) if isinstance(made, Mapping) else ()
    fault = f"The dictionary {name} must give one or more finite vectors of one length."
    try:
        rows = made.values() if isinstance(made, Mapping) else made
        entries = torch.stack([torch.as_tensor(row) for row in rows]).detach().float().cpu()
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(fault) from error
    if entries.ndim != 2 or not entries.numel() or not entries.isfinite().all():
        raise InputError(fault)
    return entries, names


@DICTIONARIES.register("words")
def _words(task: DictionaryTask) -> Tensor | None:
    if task.word_vectors is None:
        return None
    vectors, size = task.word_vectors[len(SPECIALS) :], task.config.dictionaries.word_size
    return centres(vectors, size) if size else vectors


@DICTIONARIES.register("class_means")
def _class_means(task: DictionaryTask) -> Tensor | dict[str, Tensor]:
    for view in ("iod", "primary"):
        if (path := getattr(task.config.data, view)) and FeatureStore(path).has_labels:
            return class_means(task.store(view), [image.id for image in task.images])
    return _kmeans(task)


@DICTIONARIES.register("kmeans")
def _kmeans(task: DictionaryTask) -> Tensor:
    store, size = task.store("primary"), task.config.dictionaries.visual_size
    random, budget = np.random.default_rng(0), size * _SAMPLES_PER_CENTRE
    # A few regions from many images cover the data better than all regions of a few.
    chosen = random.permutation(len(task.images))[: max(1, budget // 5)]
    each = -(-budget // len(chosen))
    points = [random.permutation(store.features(task.images[k].id))[:each].copy() for k in chosen]
    return centres(torch.from_numpy(np.concatenate(points)).float(), size)


def noise_like(entries: Tensor, seed: int) -> Tensor:
    """Gaussian noise with the shape, mean and standard deviation of `entries`."""
    noise = torch.randn(entries.shape, generator=torch.Generator().manual_seed(seed))
    return entries.mean() + entries.std(correction=0) * noise


def class_means(store: FeatureStore, ids: Sequence[str]) -> dict[str, Tensor]:
    """The mean feature of each class's confident regions in these images.

    A store fills up each image's list with background, which also has some class as its label.
    """
    names, rows = store.provenance.class_names, store.rows_of(ids)
    labels, scores = store.verdicts()
    best = np.zeros(len(names))
    np.maximum.at(best, labels[rows], scores[rows])
    rows &= scores >= _CONFIDENT * best[labels]
    sums = torch.zeros(len(names), store.width, dtype=torch.float64)
    with tqdm(desc="dictionary D1", total=int(rows.sum()), unit="region", delay=1) as bar:
        for places, features in store.blocks(rows):
            sums.index_add_(
                0, torch.from_numpy(labels[places]), torch.from_numpy(features).double()
            )
            bar.update(len(places))
    counts = torch.from_numpy(np.bincount(labels[rows], minlength=len(names)))
    return dict(compress(zip(names, sums / counts[:, None], strict=True), counts.tolist()))


def centres(points: Tensor, count: int) -> Tensor:
    """At most `count` k-means centres. The seed is fixed, so that all runs share them."""
    from sklearn.cluster import MiniBatchKMeans

    if len(points) <= count:
        return points
    kmeans = MiniBatchKMeans(count, batch_size=4096, n_init=1, random_state=0)
    return torch.from_numpy(kmeans.fit(points.numpy()).cluster_centers_).float()
