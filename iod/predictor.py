"""The interventional class predictor (Eq. 3)."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat, cross_entropy
from detectron2.modeling.roi_heads.fast_rcnn import FastRCNNOutputLayers
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from .effect import effect, effect_sums
from .errors import DetectorInputError

# The prior's mean over the training boxes. The linear layer absorbs any constant, but under the
# paper's 1/n its half for Z hardly learns. It starts from zero, at a fine-tune's low rate.
_GAIN = 4


class Predictions(tuple[Tensor, Tensor]):
    """The (logits, deltas) pair that detectron2 unpacks, with what `losses` needs beside it."""

    observed_logits: Tensor
    # [R, K]: the weight of each entry of Z.
    weights: Tensor


class ObjectnessOutputLayers(FastRCNNOutputLayers):
    """detectron2's predictor, whose scores can take in the RPN's, as in Zhou et al. (2021)."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, objectness: float = 0.0, **kwargs: Any) -> None:
        super().__init__(input_shape, **kwargs)
        self.objectness = objectness

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {**super().from_config(cfg, input_shape), "objectness": cfg.IOD.OBJECTNESS}

    def predict_probs(
        self, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> list[Tensor]:
        return [
            each * found.objectness_logits.sigmoid()[:, None] ** self.objectness
            if self.objectness and found.has("objectness_logits")
            else each
            for each, found in zip(
                super().predict_probs(predictions, proposals), proposals, strict=True
            )
        ]


class InterventionalOutputLayers(ObjectnessOutputLayers):
    """Classifies a region from its feature x and the expected confounder.

    `cls_score` is the ordinary classifier P(y|x) and `do_score` the interventional one.
    """

    dictionary: Tensor
    prior: Tensor
    ready: Tensor

    @configurable
    def __init__(self, input_shape: ShapeSpec, *, prior: str = "uniform", **kwargs: Any) -> None:
        super().__init__(input_shape, **kwargs)
        classes, width = self.num_classes, self.cls_score.in_features
        self.prior_kind = prior
        self.do_score = nn.Linear(2 * width, classes + 1)
        self.register_buffer("dictionary", torch.zeros(classes, width))
        self.register_buffer("prior", torch.zeros(classes))
        # detectron2 only warns about missing weights, so an empty Z could train unnoticed.
        self.register_buffer("ready", torch.tensor(False))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {**super().from_config(cfg, input_shape), "prior": cfg.IOD.PRIOR}

    @torch.no_grad()
    def set_dictionary(self, dictionary: Tensor, counts: Tensor) -> None:
        """Install Z [K, D], given each class's box count [K], and start as the plain detector."""
        self.dictionary.copy_(dictionary)
        shares = counts / counts.sum()
        prior = shares if self.prior_kind == "frequency" else torch.ones_like(shares)
        self.prior.copy_(_GAIN * prior / (prior @ shares))
        weight = self.cls_score.weight
        self.do_score.weight.copy_(torch.cat([weight, torch.zeros_like(weight)], dim=1))
        self.do_score.bias.copy_(self.cls_score.bias)
        self.ready.fill_(True)

    def forward(self, x: Tensor) -> Predictions:
        """x [R, D] -> logits of P(Y|do(X)) [R, K + 1], background last, and box deltas."""
        if not self.ready:
            raise DetectorInputError(
                "The interventional head has no confounder dictionary. Train it with "
                "`ciic train-iod`, which builds one, or give your trainer an `iod.DictionaryHook`."
            )
        x = x.flatten(1)
        # Detached: the old classifier follows the features without shaping them.
        observed_logits = self.cls_score(x.detach())
        weights = observed_logits.detach().softmax(dim=1)[:, :-1] * self.prior
        context = weights @ self.dictionary  # Eq. 3
        logits = self.do_score(torch.cat([x, context.to(x.dtype)], dim=1))
        predictions = Predictions((logits, self.bbox_pred(x)))
        predictions.observed_logits, predictions.weights = observed_logits, weights
        return predictions

    def losses(self, predictions: Predictions, proposals: list[Instances]) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = super().losses(predictions, proposals)
        classes = cat([p.gt_classes for p in proposals])
        losses["loss_cls_observed"] = cross_entropy(predictions.observed_logits, classes)
        found = effect(self.effect_sums(predictions), self.num_classes)
        get_event_storage().put_scalars(
            **{
                "iod/context_share": found["share"] / 100,
                "iod/context_spread": found["spread"],
                "iod/labels_changed": found["changed"] / 100,
            }
        )
        return losses

    @torch.no_grad()
    def effect_sums(self, predictions: Predictions) -> Tensor:
        by_entry = self.dictionary @ self.do_score.weight[:, self.dictionary.shape[1] :].T
        weights = predictions.weights
        return effect_sums(predictions[0], weights @ by_entry.to(weights.dtype), weights)
