"""CIIC: image captioning with causal inference.

import ciic
model = ciic.fit("captions.json", "photos", instances="boxes.json", out="run")
print(model.caption("new.jpg"))
"""

from typing import TYPE_CHECKING

from captioner import __version__
from captioner.errors import InputError

if TYPE_CHECKING:
    from .model import Model
    from .pipeline import fit

    load = Model.load

__all__ = ["InputError", "Model", "__version__", "fit", "load"]


def __getattr__(name: str) -> object:
    # On demand: they import torch, which `ciic --help` and `ciic evaluate` should not wait for.
    if name == "fit":
        from .pipeline import fit

        return fit
    if name in ("Model", "load"):
        from .model import Model

        return Model if name == "Model" else Model.load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
