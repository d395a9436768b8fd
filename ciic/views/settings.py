"""The settings of the primary view: `primary.*`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from captioner.config import Role, setting
from captioner.storage import limits

from ..pretrained.files import is_timm

EDGES = "edges"


@dataclass
class PrimaryConfig:
    # A timm or Hugging Face encoder, by name or folder; or "edges", which needs no download.
    backbone: str = "resnet50.a1_in1k"
    # A local file of a timm backbone's weights, for machines without a network.
    weights: str | None = setting(None, Role.INCIDENTAL)
    # Photos are resized to a square of this side, uncropped; null takes the backbone's own.
    size: Annotated[int, Field(ge=1, le=limits.SIDE)] | None = 448
    # The feature map is averaged down to this many cells a side.
    grid: Annotated[int, Field(ge=1, le=63)] = 7
    # Whether the backbone's summary of the whole photo is one more region.
    whole: bool = False
    # The rest is not for ResNets. A branch, tag or commit on the hub; null takes the newest.
    revision: str | None = None
    # Whether the run keeps a copy of weights that it could fetch by name.
    store_weights: bool = setting(False, Role.INCIDENTAL)
    # "auto" takes bfloat16 where the processor has it. "int8" is faster still on an x86 CPU, and
    # is "auto" on any other device.
    precision: Literal["float32", "bfloat16", "auto", "int8"] = setting("float32", Role.INCIDENTAL)

    def is_resnet(self) -> bool:
        """Whether the backbone is one of timm's ResNets, or the edges that stand in for one."""
        if self.backbone == EDGES:
            return True
        import timm

        name = self.backbone.removeprefix("timm/")
        return is_timm(self.backbone) and timm.models.is_model_in_modules(name, ["resnet"])
