"""The paper's captioner: UFT encoder, ITD decoder, training, search and metrics.

It needs neither detectron2 nor `ciic`. docs/captioner.md shows its three scripts and these names.
"""

import importlib
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from .data.arrays import write_store
    from .generation.trained import Captioner, load
    from .training.trainer import train_stage

__version__ = "0.5.0"
__all__ = ["Captioner", "InputError", "__version__", "load", "train_stage", "write_store"]

# On demand, so that the metrics do not wait for torch.
_MODULES = {
    "Captioner": ".generation.trained",
    "load": ".generation.trained",
    "train_stage": ".training.trainer",
    "write_store": ".data.arrays",
}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
