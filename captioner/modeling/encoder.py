"""The Unaligned Feature Transformer (UFT), Eq. 4 to 6."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..config import ModelConfig
from ..registry import MODELS
from .inputs import ImageBatch, ViewBatch
from .layers import AddNorm, CrossAttention, SelfAttention, feed_forward, linear, pre_norm
from .packing import Packing


@MODELS.register("uft")
class UFTLayer(nn.Module):
    """Without the IOD view, an ordinary encoder layer."""

    recordable = True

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


class Standardise(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        spread, self.mean = torch.std_mean(features, dim=0, correction=0)
        # A feature that hardly varies in the sample must not explode on other images.
        self.spread = spread + 0.1 * spread.mean() + 1e-6

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


class UFTEncoder(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        primary_width: int,
        iod_width: int | None,
        new_layer: Callable[[], UFTLayer],
    ) -> None:
        super().__init__()

        def scaled(width: int, *layers: nn.Module) -> nn.Sequential:
            if config.standardise:
                return nn.Sequential(Standardise(width), *layers)
            return nn.Sequential(*layers)

        def projection(width: int) -> nn.Sequential:
            layer = linear(width, config.width)
            return scaled(width, layer, nn.ReLU(inplace=True), nn.Dropout(config.input_dropout))

        self.project_primary = projection(primary_width)
        self.project_iod = projection(iod_width) if config.uft and iod_width else None
        # An encoder's summary lies in another space than its cells.
        self.project_whole = None
        if config.whole:
            layer = linear(primary_width, config.width)
            self.project_whole = scaled(primary_width, nn.Dropout(config.dropout), layer)
        self.layers = nn.ModuleList(new_layer() for _ in range(config.encoder_layers))
        self.norm = pre_norm(config)

    def fit_scales(self, images: ImageBatch) -> None:
        """Standardise by these images from now on."""
        primary = images.primary.features
        samples = [(self.project_primary, primary)]
        if self.project_whole is not None:
            last = _is_last(images.primary)
            samples = [(self.project_primary, primary[~last]), (self.project_whole, primary[last])]
        if self.project_iod is not None and images.iod is not None:
            samples.append((self.project_iod, images.iod.features))
        for (layer, *_), features in samples:
            assert isinstance(layer, Standardise)
            layer.fit(features.float())

    def forward(self, images: ImageBatch) -> Tensor:
        """One fused feature for each primary region, [m, D]."""
        # Features arrive in float16, to halve what is moved to the device.
        dtype = next(self.parameters()).dtype
        iod = None
        if self.project_iod is not None:
            if images.iod is None:
                raise ValueError("This model needs the IOD view, and the batch has none.")
            iod = ViewBatch(self.project_iod(images.iod.features.to(dtype)), images.iod.packing)
        features, packing = images.primary.features.to(dtype), images.primary.packing
        x: Tensor = self.project_primary(features)
        if self.project_whole is not None:
            whole = self.project_whole(features[_last_rows(images.primary)])
            everywhere = packing.unpad(whole[:, None].expand(-1, packing.longest, -1))
            x = x.masked_fill(_is_last(images.primary)[:, None], 0) + everywhere
        for layer in self.layers:
            x = layer(x, packing, iod)
        x = self.norm(x)
        return x


def _last_rows(view: ViewBatch) -> Tensor:
    """[B]: the row of each image's last region."""
    return view.packing.lengths(view.features.device).cumsum(dim=0) - 1


def _is_last(view: ViewBatch) -> Tensor:
    rows = torch.zeros_like(view.features[:, 0], dtype=torch.bool)
    return rows.index_fill_(0, _last_rows(view), True)
