"""The detector's backbone on a frozen encoder. Importing this registers it with detectron2."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor

from captioner.errors import InputError
from iod.pyramid import SimplePyramid
from iod.stages import DETECTOR_FILE

from .encoders.encoder import Encoder, EncoderRecord, open_encoder
from .photos import Pixels


@dataclass(frozen=True)
class BothMaps:
    encoder: Encoder

    def __call__(self, photos: Sequence[Pixels]) -> Tensor:
        encoded = self.encoder(photos)
        return torch.cat([encoded.maps, encoded.earlier], dim=1)


@BACKBONE_REGISTRY.register()
def build_encoder_pyramid(cfg: CfgNode, input_shape: ShapeSpec) -> SimplePyramid:
    encoder = pin_encoder(cfg)
    assert encoder is not None
    if cfg.MODEL.META_ARCHITECTURE != "IODRCNN":
        raise InputError(
            "A detector on an encoder needs MODEL.META_ARCHITECTURE IODRCNN, which gives the "
            "encoder photos of its own size. Set that."
        )
    width = encoder.width + encoder.earlier_width
    return SimplePyramid(
        BothMaps(encoder), width, cfg.MODEL.FPN.OUT_CHANNELS, cfg.IOD.ENCODER.DROPOUT
    )


def pin_encoder(cfg: CfgNode, encoder: Encoder | None = None) -> Encoder | None:
    """Open the config's encoder, or take this one, and write into `cfg` exactly which it is."""
    wanted, pyramid = cfg.IOD.ENCODER, cfg.MODEL.BACKBONE.NAME == "build_encoder_pyramid"
    if not pyramid and not wanted.NAME:
        return None
    raw = (
        cfg.INPUT.FORMAT == "RGB"
        and {*cfg.MODEL.PIXEL_MEAN} == {0}
        and {*cfg.MODEL.PIXEL_STD} == {1}
    )
    if not (pyramid and wanted.NAME and raw):
        raise InputError(
            "A detector on an encoder needs IOD.ENCODER.NAME, the backbone build_encoder_pyramid "
            "and unscaled RGB pixels. Start from configs/iod_siglip.yaml."
        )
    if encoder is None:
        pins = wanted.REVISION or None, wanted.FINGERPRINT or None
        record = EncoderRecord(wanted.NAME, wanted.SIZE or None, wanted.PRECISION, *pins)
        encoder = open_encoder(record, cfg.MODEL.DEVICE, near=Path(cfg.OUTPUT_DIR, DETECTOR_FILE))
    record = encoder.record
    wanted.update(NAME=record.name, SIZE=record.size, PRECISION=record.precision)
    wanted.update(REVISION=record.revision or "", FINGERPRINT=record.fingerprint)
    wanted.update(RESAMPLE=encoder.preprocessing.resample)
    return encoder
