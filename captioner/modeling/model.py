"""The whole captioner."""

import functools
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..config import Config, ModelConfig
from ..errors import InputError
from ..registry import MODELS
from .decoder import Decoder, ITDDecoder, ITDLayer
from .encoder import UFTEncoder, UFTLayer
from .inputs import ImageBatch, Tokens
from .intervention import ConfounderDictionary, Dictionary, LearnedDictionary


@dataclass(frozen=True)
class Tables:
    """The word vectors and confounder dictionaries. Each is None if the config needs none."""

    # GloVe vectors in vocabulary order, [V, d_e].
    word_vectors: Tensor | None = None
    # V_r [classes, d_v] and W_e [entries, d_e], the sources of D1 and D2.
    visual: Tensor | None = None
    linguistic: Tensor | None = None
    # The class of each row of `visual`, where they have one.
    visual_names: tuple[str, ...] = ()

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "Tables":
        vectors = weights.get("decoder.embedding.vectors")
        visual, linguistic = (weights.get(f"decoder.dictionaries.{k}.entries") for k in (0, 1))
        # A learned table has no projection.
        is_projected = "decoder.dictionaries.1.key.weight" in weights
        return cls(vectors, visual, linguistic if is_projected else None)


@MODELS.register("ciic")
class CIIC(nn.Module):
    """`widths` gives the feature width of each view, "primary" and "iod"."""

    # A CUDA graph may replay it. A subclass does not inherit this; see docs/plugins.md.
    recordable = True

    def __init__(self, config: Config, words: int, widths: dict[str, int], tables: Tables) -> None:
        super().__init__()
        if (config.model.words == "glove") != (tables.word_vectors is not None):
            raise ValueError("Word vectors are needed for GloVe words, and only for those.")
        self.encoder = self.build_encoder(config, widths)
        self.decoder = self.build_decoder(config, words, tables)
        # Of the decoder in search, if not the weights' own.
        self.search_dtype: torch.dtype | None = None

    def build_encoder(self, config: Config, widths: dict[str, int]) -> UFTEncoder:
        model = config.model
        layer = functools.partial(MODELS.make, model.encoder_layer, config.plugins, model)
        return UFTEncoder(model, widths["primary"], widths["iod"] if model.uft else None, layer)

    def build_decoder(self, config: Config, words: int, tables: Tables) -> Decoder:
        model, dictionaries = config.model, _dictionaries(config, words, tables)
        layer = functools.partial(MODELS.make, model.decoder_layer, config.plugins, model)
        return ITDDecoder(model, words, tables.word_vectors, dictionaries, layer)

    @property
    def device(self) -> torch.device:
        return self.decoder.output.weight.device

    def encode(self, images: ImageBatch) -> ImageBatch:
        """The images with the encoder's output, which later passes then take as it is."""
        if images.encoded is not None:
            return images
        return replace(images, encoded=self.encoder(images.to(self.device)))

    def forward(self, images: ImageBatch, tokens: Tokens) -> Tensor:
        """Teacher-forced logits [t, V]. Each image is encoded once, whatever its captions."""
        regions = self.encoder(images) if images.encoded is None else images.encoded
        logits: Tensor = self.decoder(
            tokens, self.decoder.remember(regions, images.primary.packing)
        )
        return logits


def build_model(config: Config, words: int, widths: dict[str, int], tables: Tables) -> CIIC:
    """The captioner that the config names."""
    require_parts(config.model)
    model: CIIC = MODELS.make(config.model.name, config.plugins, config, words, widths, tables)
    return model


def needs_boxes(config: ModelConfig) -> bool:
    """Whether one of its parts says `needs_boxes = True`. Only then does a batch hold them."""
    return any(getattr(MODELS[name], "needs_boxes", False) for name in config.parts())


def require_parts(config: ModelConfig) -> None:
    """Refuse a name that is not registered, or that is another kind of part's."""
    for key, kind in (("name", CIIC), ("encoder_layer", UFTLayer), ("decoder_layer", ITDLayer)):
        part = MODELS[name := getattr(config, key)]
        if not (isinstance(part, type) and issubclass(part, kind)):
            raise InputError(
                f"model.{key} must name a kind of {kind.__name__}, which {name} is not."
            )


def _dictionaries(config: Config, words: int, tables: Tables) -> list[Dictionary]:
    model, settings = config.model, config.dictionaries
    if model.intervention == "none":
        return []

    def projected(entries: Tensor | None) -> Dictionary:
        if entries is None:
            raise ValueError("The intervention needs both confounder dictionaries.")
        own_values = model.intervention == "final"
        return ConfounderDictionary(
            entries, model.width, trainable=settings.trainable, own_values=own_values
        )

    dictionaries = [projected(tables.visual)]
    if model.words == "glove" or tables.linguistic is not None:
        dictionaries.append(projected(tables.linguistic))
    else:
        learned = LearnedDictionary(settings.word_size or words, model.width)
        dictionaries.append(learned.requires_grad_(not settings.random))
    for dictionary in dictionaries:
        dictionary.is_constant = settings.constant
    return dictionaries
