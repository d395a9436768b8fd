"""The Unaligned Feature Transformer (UFT), Eq. 4 to 6."""

from torch import Tensor, nn

from ..config import ModelConfig
from .dropout import Dropout
from .inputs import ImageBatch, ViewBatch
from .layers import AddNorm, CrossAttention, SelfAttention, feed_forward, linear, pre_norm
from .packing import Packing


class UFTLayer(nn.Module):
    """Without the IOD view, an ordinary encoder layer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config, causal=False)
        if config.uft:
            self.iod_norm = pre_norm(config)
            self.cross_attention = CrossAttention(config)
        self.feed_forward = feed_forward(config)
        self.add_attention, self.add_feed_forward = AddNorm(config), AddNorm(config)

    def forward(self, x: Tensor, packing: Packing, iod: ViewBatch | None) -> Tensor:
        """Primary regions [m, D] and projected IOD regions [n, D] -> [m, D]."""

        def attend(x: Tensor) -> Tensor:
            attended: Tensor = self.self_attention(x, packing)  # Eq. 5
            if iod is not None:
                source = self.cross_attention.source(self.iod_norm(iod.features), iod.packing)
                attended = attended + self.cross_attention(x, packing, source)  # Eq. 4
            return attended

        x = self.add_attention(x, attend)  # Eq. 6
        x = self.add_feed_forward(x, self.feed_forward)
        return x


class UFTEncoder(nn.Module):
    def __init__(self, config: ModelConfig, primary_width: int, iod_width: int | None) -> None:
        super().__init__()

        def projection(width: int) -> nn.Sequential:
            layer = linear(width, config.width)
            return nn.Sequential(layer, nn.ReLU(inplace=True), Dropout(config.input_dropout))

        self.project_primary = projection(primary_width)
        self.project_iod = projection(iod_width) if config.uft and iod_width else None
        self.layers = nn.ModuleList(UFTLayer(config) for _ in range(config.encoder_layers))
        self.norm = pre_norm(config)

    def forward(self, images: ImageBatch) -> Tensor:
        """One fused feature for each primary region, [m, D]."""
        # Features arrive in float16, to halve what is moved to the device.
        dtype = next(self.parameters()).dtype
        iod = None
        if self.project_iod is not None:
            if images.iod is None:
                raise ValueError("This model needs the IOD view, and the batch has none.")
            iod = ViewBatch(self.project_iod(images.iod.features.to(dtype)), images.iod.packing)
        x: Tensor = self.project_primary(images.primary.features.to(dtype))
        for layer in self.layers:
            x = layer(x, images.primary.packing, iod)
        x = self.norm(x)
        return x
