"""`compile=true`. Compiling each layer is quicker than the whole model, to start and to run."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from ..modeling.decoder import ITDLayer
from ..modeling.encoder import UFTLayer
from ..modeling.model import CIIC
from ..runtime.packed_weights import pack_linears

# All layers of a kind share torch's limit, which is 8 by default. Further shapes run uncompiled.
_MOST_SHAPES = 64


def compile_layers(model: CIIC, *, fixed_shapes: bool) -> None:
    # The first search would change the linear layers' class, and all would be compiled again.
    pack_linears(model)
    for layer in model.modules():
        if isinstance(layer, UFTLayer | ITDLayer):
            layer.compile(dynamic=not fixed_shapes)


def room_for_shapes() -> AbstractContextManager[Any]:
    patch: AbstractContextManager[Any] = torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES)
    return patch


def uncompiled() -> AbstractContextManager[Any]:
    """For search and validation, which have new shapes at every word or batch."""
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance
