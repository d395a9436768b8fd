"""SigLIP's vision tower in plain torch, since importing transformers takes longer than all else
in a first caption. It gives that library's numbers from that library's files."""

from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from captioner.storage.reading import read_json

from ...pretrained.files import ModelFiles
from .network import Network, Preprocessing, as_map

# What a config.json leaves out has these values.
_USUAL = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
_USUAL |= {"num_attention_heads": 12, "image_size": 224, "patch_size": 16}
_FIXED = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "vision_use_head": True}
_FIXED |= {"num_channels": 3}
_PIXELS = {"do_normalize": True, "do_rescale": True, "rescale_factor": 1 / 255}
_PIXELS_USUAL = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 3}
_PREFIX = "vision_model."


class SiglipNetwork(Network):
    def __init__(self, files: ModelFiles, model: "_Tower", own: Preprocessing) -> None:
        self.files, self.model, self.own = files, model, own
        self.patch = model.embeddings.patch_embedding.kernel_size[0]

    @classmethod
    def open(cls, files: ModelFiles) -> Self | None:
        """None for anything but the usual layout, which transformers then loads or refuses."""
        if files.kind != "siglip" or files.is_quantised:
            return None
        config: dict[str, Any] = _USUAL | _FIXED | (files.description.get("vision_config") or {})
        if not _FIXED.items() <= config.items() or not (path := files.file("model.safetensors")):
            return None
        processor = files.file("preprocessor_config.json")
        pixels: dict[str, Any] = (
            _PIXELS | _PIXELS_USUAL | (read_json(processor) if processor else {})
        )
        if not _PIXELS.items() <= pixels.items() or pixels.get("do_center_crop"):
            return None
        if pixels.get("size") != dict.fromkeys(("height", "width"), config["image_size"]):
            return None
        with _Undrawn():
            model = _Tower(*(config[key] for key in _USUAL))
        with safe_open(path, "pt") as file:
            names = {name: _PREFIX + name for name in model.state_dict()}
            if not set(names.values()) <= set(file.keys()):
                return None
            weights = {ours: file.get_tensor(theirs).float() for ours, theirs in names.items()}
        model.load_state_dict(weights, assign=True)
        # Rounded as for transformers' processors, as they are part of the fingerprint.
        unit = 1 / pixels["rescale_factor"]
        mean, std = (
            tuple(round(unit * v, 6) for v in pixels[k]) for k in ("image_mean", "image_std")
        )
        return cls(files, model, Preprocessing(config["image_size"], mean, std, pixels["resample"]))

    def shape(self, size: int) -> tuple[int, int, int] | None:
        width = self.model.get_parameter("head.probe").shape[-1]
        return width, size // self.patch, width if self.earlier_block() else 0

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        tokens, summary = self.model(pixels)
        return as_map(tokens, 0, self.files.name), summary

    def save(self, folder: Path) -> None:
        from .transformers_network import TransformersNetwork

        TransformersNetwork(self.files).save(folder)


class _Undrawn(TorchFunctionMode):
    """New layers draw no weights. The meta device would do, but takes a second to import."""

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        is_draw = function.__name__.endswith(("uniform_", "normal_"))
        return None if is_draw else function(*arguments, **named or {})


class _Tower(nn.Module):
    """Its parts have the names of the file's weights."""

    def __init__(
        self, width: int, inner: int, layers: int, heads: int, size: int, patch: int
    ) -> None:
        super().__init__()
        self.embeddings = _Embeddings(width, size // patch, patch)
        blocks = nn.ModuleList(_Block(width, inner, heads) for _ in range(layers))
        self.encoder = nn.ModuleDict({"layers": blocks})
        self.post_layernorm, self.head = _norm(width), _Head(width, inner, heads)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.embeddings(pixels)
        for block in self.encoder["layers"].children():
            tokens = block(tokens)
        tokens = self.post_layernorm(tokens)
        return tokens, self.head(tokens)


class _Embeddings(nn.Module):
    def __init__(self, width: int, side: int, patch: int) -> None:
        super().__init__()
        self.side, self.patch_embedding = side, nn.Conv2d(3, width, patch, patch)
        self.position_embedding = nn.Embedding(side**2, width)

    def forward(self, pixels: Tensor) -> Tensor:
        cells = self.patch_embedding(pixels)
        places = self.position_embedding.weight.view(1, self.side, self.side, -1).permute(
            0, 3, 1, 2
        )
        if places.shape[2:] != cells.shape[2:]:
            places = F.interpolate(places, cells.shape[2:], mode="bicubic")
        tokens: Tensor = (cells + places).flatten(2).mT.contiguous()
        return tokens


class _Block(nn.Module):
    def __init__(self, width: int, inner: int, heads: int) -> None:
        super().__init__()
        self.heads, self.mlp = heads, _feed_forward(width, inner)
        self.layer_norm1, self.layer_norm2 = _norm(width), _norm(width)
        maps = {f"{part}_proj": nn.Linear(width, width) for part in ("q", "k", "v", "out")}
        self.self_attn = nn.ModuleDict(maps)

    def forward(self, tokens: Tensor) -> Tensor:
        (*inputs, output), normed = self.self_attn.values(), self.layer_norm1(tokens)
        parts = (each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in inputs)
        tokens = tokens + output(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.mlp(self.layer_norm2(tokens))
        return result


class _Head(nn.Module):
    """A learned query attends to the tokens."""

    def __init__(self, width: int, inner: int, heads: int) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, width))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.layernorm, self.mlp = _norm(width), _feed_forward(width, inner)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled = self.attention(self.probe.repeat(len(tokens), 1, 1), tokens, tokens)[0][:, 0]
        summary: Tensor = pooled + self.mlp(self.layernorm(pooled))
        return summary


def _feed_forward(width: int, inner: int) -> nn.Sequential:
    layers = nn.Sequential()
    layers.add_module("fc1", nn.Linear(width, inner))
    layers.add_module("activation", nn.GELU("tanh"))
    layers.add_module("fc2", nn.Linear(inner, width))
    return layers


def _norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, 1e-6)
