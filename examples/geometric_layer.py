"""An encoder layer whose attention knows where two regions lie to each other.

It follows the Object Relation Transformer (Herdade et al., 2019).

ciic fit ... --plugin examples/geometric_layer.py model.encoder_layer=geometric
"""

from typing import Any

import torch
from torch import Tensor, nn

from ciic.plugins import MODELS, KeyValues, ModelConfig, Packing, SelfAttention, UFTLayer

WAVES = 4


def relative_geometry(boxes: Tensor) -> Tensor:
    """XYXY boxes [B, M, 4] -> [B, M, M, 4]: the logs of each pair's offset and ratio of sizes."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    # Padding has boxes of no size.
    sizes = (boxes[..., 2:] - boxes[..., :2]).clamp_min(1e-3)
    offsets = (centres[:, :, None] - centres[:, None]).abs() / sizes[:, :, None]
    ratios = sizes[:, None] / sizes[:, :, None]
    return torch.cat([offsets.clamp_min(1e-3), ratios], dim=-1).log()


class GeometricAttention(SelfAttention):
    """Each head adds a learned function of the geometry to its scores."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, causal=False)
        self.geometry = nn.Linear(4 * 2 * WAVES, config.heads, bias=False)
        # So that a warm start begins as the model that it came from.
        nn.init.zeros_(self.geometry.weight)

    def forward(self, x: Tensor, packing: Packing, cache: Any = None) -> Tensor:
        assert packing.boxes is not None
        queries, keys, values = self.split(self.project(x), packing).unbind()
        frequencies = 0.5 ** torch.arange(WAVES, device=x.device)
        angles = (relative_geometry(packing.pad(packing.boxes))[..., None] * frequencies).flatten(3)
        waves = torch.cat([angles.sin(), angles.cos()], dim=-1)
        bias = self.geometry(waves.to(x.dtype)).permute(0, 3, 1, 2).to(queries.dtype)
        if packing.mask is not None:
            bias = bias.masked_fill(~packing.mask, -torch.inf)
        return self.attend(queries, KeyValues(keys, values, bias), packing, causal=False)


@MODELS.register("geometric")
class GeometricLayer(UFTLayer):
    needs_boxes = True
    recordable = True

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.self_attention = GeometricAttention(config)
