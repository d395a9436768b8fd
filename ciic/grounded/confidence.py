"""The chance that a caption is good, from the model's doubts and how photo-like its input is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captioner.modeling.inputs import CaptionBatch, ImageBatch, ViewBatch
from captioner.modeling.model import CIIC

from .classifier import ObjectClassifier


@dataclass(frozen=True)
class Confidence:
    """Two logistic regressions, each as its weights and then its bias."""

    # On `caption_features`: whether the caption is good.
    caption: list[float]
    # On `photo_features`: whether the image is like the training photos, and no blank or noise.
    photo: list[float]
    # A good caption has at least this CIDEr, and names no object that is known to be absent.
    least_cider: float

    @classmethod
    def fit(
        cls,
        features: Tensor,
        good: Sequence[bool],
        photos: Tensor,
        others: Tensor,
        least_cider: float,
    ) -> Self:
        is_photo = [True] * len(photos) + [False] * len(others)
        photo = _regression(torch.cat([photos, others]), is_photo, strength=1)
        return cls(_regression(features, good, strength=0.3), photo, least_cider)

    def is_good(self, features: Tensor) -> Tensor:
        return _chance(self.caption, features)

    def is_photo(self, primary: ViewBatch) -> Tensor:
        return _chance(self.photo, photo_features(primary))


@torch.no_grad()
def caption_features(
    model: CIIC,
    classifier: ObjectClassifier | None,
    images: ImageBatch,
    captions: Sequence[Sequence[int]],
) -> Tensor:
    """[B, 4]: the words' mean log-probability and entropy; the objects' least and total chance.

    They come from one teacher-forced pass, and so do not depend on how a caption was found.
    """
    images = images.to(model.device)
    batch = CaptionBatch.of([[caption] for caption in captions]).to(model.device)
    if images.encoded is not None:
        images = replace(images, encoded=images.encoded.to(model.decoder.output.weight))
    scores = model.eval()(images, batch.inputs).float().log_softmax(dim=1)
    chosen, entropy = (
        scores.gather(1, batch.targets[:, None])[:, 0],
        -(scores.exp() * scores).sum(1),
    )
    features = torch.zeros(len(captions), 4)
    by_caption = torch.stack([chosen, entropy], dim=1).cpu().split(list(map(len, captions)))
    features[:, :2] = torch.stack([each.mean(dim=0) for each in by_caption])
    if classifier:
        present = F.pad(
            classifier.to(model.device)(images).float().sigmoid(), (0, 1), value=1
        ).cpu()
        classes = classifier.words.cpu()
        for row, caption in enumerate(captions):
            named = classes[list(caption)].unique()
            features[row, 2] = present[row, named].min()
            features[row, 3] = present[row, named].sum() - 1
    return features


def photo_features(primary: ViewBatch) -> Tensor:
    """[B, 2 D + 1]: the regions' mean, the last region, and how much the regions differ."""
    features = []
    for regions in primary.by_image():
        spread = regions.float().std(dim=0, correction=0).mean().add(1e-3).log()
        features.append(torch.cat([regions.float().mean(dim=0), regions[-1].float(), spread[None]]))
    return torch.stack(features)


def _chance(weights: list[float], features: Tensor) -> Tensor:
    return (features @ torch.tensor(weights[:-1]) + weights[-1]).sigmoid()


def _regression(features: Tensor, truth: Sequence[bool], strength: float) -> list[float]:
    from sklearn.linear_model import LogisticRegression

    x = features.double().numpy()
    mean, spread = x.mean(axis=0), x.std(axis=0) + 1e-3
    # One average example of each kind, so that a small val split never gives certainty.
    x = np.vstack([(x - mean) / spread, np.zeros((2, x.shape[1]))])
    weights = np.array([1.0] * len(truth) + [1 if len(set(truth)) == 1 else 0] * 2)
    fitted = LogisticRegression(C=strength, max_iter=1000).fit(x, [*truth, False, True], weights)
    slopes = fitted.coef_[0] / spread
    return [*slopes.tolist(), float(fitted.intercept_[0] - slopes @ mean)]
