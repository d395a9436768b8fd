"""Building the sources of D1 and D2, and the word vectors, from the training data."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..config import Config
from ..data.annotations import CaptionedImage
from ..data.batches import require_features
from ..data.store import FeatureStore
from ..data.vocabulary import Vocabulary
from ..data.word_vectors import read_word_vectors
from ..modeling.model import Tables
from ..modeling.tokens import SPECIALS

# k-means sees at most this many regions for each centre.
_SAMPLES_PER_CENTRE = 100


def build_tables(config: Config, vocabulary: Vocabulary, train: Sequence[CaptionedImage]) -> Tables:
    vectors = linguistic = None
    if config.model.words == "glove":
        path = Path(config.data.glove)
        vectors = torch.from_numpy(read_word_vectors(path, vocabulary, config.seed))
    if config.model.intervention == "none":
        return Tables(vectors)
    if vectors is not None:
        linguistic = vectors[len(SPECIALS) :]
        if config.dictionaries.word_size:
            linguistic = centres(linguistic, config.dictionaries.word_size)
    visual, names = _visual_entries(config, train)
    if config.dictionaries.random:
        visual, names = noise_like(visual, config.seed), ()
        linguistic = None if linguistic is None else noise_like(linguistic, config.seed + 1)
    return Tables(vectors, visual, linguistic, names)


def noise_like(entries: Tensor, seed: int) -> Tensor:
    """Gaussian noise with the shape, mean and standard deviation of `entries`."""
    noise = torch.randn(entries.shape, generator=torch.Generator().manual_seed(seed))
    return entries.mean() + entries.std(correction=0) * noise


def class_means(store: FeatureStore, ids: Sequence[str]) -> tuple[Tensor, tuple[str, ...]]:
    """The mean feature and the name of each class that has a region in these images."""
    classes = len(store.provenance.class_names)
    sums = torch.zeros(classes, store.width, dtype=torch.float64)
    counts = torch.zeros(classes, dtype=torch.float64)
    with tqdm(
        desc="dictionary D1", total=sum(map(store.count, ids)), unit="region", delay=1
    ) as bar:
        for block in store.labelled_rows(ids):
            features, labels = map(torch.from_numpy, block)
            sums.index_add_(0, labels, features.double())
            counts += labels.bincount(minlength=classes)
            bar.update(len(labels))
    names = tuple(compress(store.provenance.class_names, counts.tolist()))
    return (sums / counts[:, None])[counts > 0].float(), names


def centres(points: Tensor, count: int) -> Tensor:
    """At most `count` k-means centres. The seed is fixed, so that all runs share them."""
    from sklearn.cluster import MiniBatchKMeans

    if len(points) <= count:
        return points
    kmeans = MiniBatchKMeans(count, batch_size=4096, n_init=1, random_state=0)
    return torch.from_numpy(kmeans.fit(points.numpy()).cluster_centers_).float()


def _visual_entries(
    config: Config, train: Sequence[CaptionedImage]
) -> tuple[Tensor, tuple[str, ...]]:
    ids = [image.id for image in train]
    if config.dictionaries.visual == "class_means":
        for path in filter(None, (config.data.iod, config.data.primary)):
            store = FeatureStore(path)
            if store.has_labels:
                require_features(store, train)
                return class_means(store, ids)
    store, size = FeatureStore(config.data.primary), config.dictionaries.visual_size
    random, budget = np.random.default_rng(0), size * _SAMPLES_PER_CENTRE
    # A few regions from many images cover the data better than all regions of a few.
    chosen = random.permutation(len(ids))[: max(1, budget // 5)]
    each = -(-budget // len(chosen))
    points = [random.permutation(store.features(ids[index]))[:each].copy() for index in chosen]
    return centres(torch.from_numpy(np.concatenate(points)).float(), size), ()
