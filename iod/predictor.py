"""The interventional class predictor (Eq. 3)."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat, cross_entropy
from detectron2.modeling.roi_heads.fast_rcnn import FastRCNNOutputLayers
from detectron2.structures import Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from .errors import DetectorInputError


class Predictions(tuple[Tensor, Tensor]):
    """The (logits, deltas) pair that detectron2 unpacks, with what `losses` needs beside it."""

    observed_logits: Tensor
    context: Tensor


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
        priors = {
            "uniform": torch.full((self.num_classes,), 1 / self.num_classes),
            "frequency": counts / counts.sum(),
            "none": torch.ones(self.num_classes),
        }
        self.prior.copy_(priors[self.prior_kind])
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
        probabilities = observed_logits.detach().softmax(dim=1)[:, :-1]
        context = (probabilities * self.prior) @ self.dictionary  # Eq. 3
        logits = self.do_score(torch.cat([x, context.to(x.dtype)], dim=1))
        predictions = Predictions((logits, self.bbox_pred(x)))
        predictions.observed_logits, predictions.context = observed_logits, context
        return predictions

    def losses(self, predictions: Predictions, proposals: list[Instances]) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = super().losses(predictions, proposals)
        classes = cat([p.gt_classes for p in proposals])
        losses["loss_cls_observed"] = cross_entropy(predictions.observed_logits, classes)
        get_event_storage().put_scalar("iod/context_share", self.context_share(predictions))
        return losses

    @torch.no_grad()
    def context_share(self, predictions: Predictions) -> float:
        """The part of the logits' magnitude that comes from Z. Under 1/n it can stay near 0."""
        weight = self.do_score.weight[:, self.dictionary.shape[1] :]
        from_context = (predictions.context.to(weight.dtype) @ weight.T).float()
        context, rest = from_context.abs().sum(), (predictions[0] - from_context).abs().sum()
        return float(context / (context + rest).clamp_min(1e-12))
