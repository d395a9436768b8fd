"""A decoder layer of your own, whose feed-forward part is gated (Shazeer, 2020).

ciic fit ... --plugin examples/gated_layer.py model.decoder_layer=gated plugins.gated.factor=3
"""

from dataclasses import dataclass

from torch import nn

from ciic.plugins import MODELS, ITDLayer, ModelConfig


@dataclass
class Settings:
    # The inner width, in model widths.
    factor: int = 2


@MODELS.register("gated", Settings)
class GatedLayer(ITDLayer):
    # Its forward pass is tensor operations alone, so a CUDA graph may replay it.
    recordable = True

    def __init__(self, config: ModelConfig, settings: Settings) -> None:
        super().__init__(config)
        inner = settings.factor * config.width
        self.feed_forward = nn.Sequential(
            nn.Linear(config.width, 2 * inner),
            nn.GLU(),
            nn.Dropout(config.dropout),
            nn.Linear(inner, config.width),
        )
