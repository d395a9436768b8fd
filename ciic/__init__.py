"""CIIC: image captioning with causal inference. `__all__` lists the main interface.

import ciic
model = ciic.fit("captions.json", "photos", instances="boxes.json", out="run")
print(model.caption("new.jpg"))
"""

import importlib
from typing import TYPE_CHECKING

from captioner import __version__
from captioner.errors import InputError

if TYPE_CHECKING:
    from .auditing.black_box import audit
    from .captioning.prevention import EvidenceCheck
    from .cleaning.correct import correct
    from .cleaning.verify import verify
    from .evaluation.score_files import score
    from .model import Model, load
    from .pipeline import fit

__all__ = [
    "EvidenceCheck",
    "InputError",
    "Model",
    "__version__",
    "audit",
    "correct",
    "fit",
    "load",
    "score",
    "verify",
]

# On demand: they import torch or numpy, which `ciic --help` should not wait for.
_MODULES = {"Model": ".model", "load": ".model", "fit": ".pipeline"}
_MODULES |= {"score": ".evaluation.score_files"}
_MODULES |= {"verify": ".cleaning.verify", "EvidenceCheck": ".captioning.prevention"}
_MODULES |= {"audit": ".auditing.black_box", "correct": ".cleaning.correct"}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
