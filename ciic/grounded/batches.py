"""XE batches with counterfactual images and weighted words."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from captioner.config import Config
from captioner.data.batches import Batch, Batches, Targets, Views, stack_views
from captioner.data.images import CaptionedImage
from captioner.modeling.inputs import CaptionBatch

from .backdoor import BackdoorWeights
from .counterfactual import Counterfactuals
from .objects import Array, TrainingObjects


class GroundedBatches(Batches):
    def __init__(
        self,
        images: Sequence[CaptionedImage],
        views: Views,
        targets: Targets,
        objects: TrainingObjects,
        config: Config,
    ) -> None:
        super().__init__(images, views, targets)
        self.seed, self.settings, self.sizes = config.seed, config.xe, targets.words
        self.source = Counterfactuals(self.ids, views, targets, objects, swaps=config.xe.swap > 0)
        self.backdoor: Callable[[Array, list[int]], Array] = _equal_weights
        if power := config.xe.backdoor:
            self.backdoor = BackdoorWeights(targets, objects.boxed, len(objects.vocabulary), power)

    def __getitem__(self, indices: list[int]) -> Batch:
        examples, weights = [], []
        for index in indices:
            # By image, so that nothing depends on batch mates, workers or processes.
            random = np.random.default_rng([self.seed, self.epoch, index])
            example = real = self.source.real(index)
            if random.random() < self.settings.swap:
                example = self.source.swap(index, real, random) or real
            examples.append(example)
            weights += [self.backdoor(example.classes, text) for text in example.captions]
            if random.random() < self.settings.closeup and (
                alone := self.source.close_up(index, real, random)
            ):
                examples.append(alone)
                # The first word only leads up to the mention.
                weights += [np.arange(len(text)) > 0 for text in alone.captions]
        # Over the real captions' length, by which a step's parts are weighed.
        scaled = np.concatenate(weights) / self.sizes[indices].sum()
        captions = CaptionBatch.of([example.captions for example in examples])
        captions = replace(captions, weights=torch.from_numpy(scaled).float())
        return Batch(indices, stack_views([example.views for example in examples]), captions)


def _equal_weights(classes: Array, ids: list[int]) -> Array:
    return np.ones(len(ids))
