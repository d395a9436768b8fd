"""A pretrained model is known by its weights, wherever they came from."""

import hashlib
import json

from torch import nn


def weights_identity(model: nn.Module, *settings: object) -> str:
    """Of a model in float32. Without the weights' names, which vary with a library's version."""
    tensors = (value for value in model.state_dict().values() if value.is_floating_point())
    hashes = sorted(hashlib.sha256(value.contiguous().numpy()).hexdigest() for value in tensors)
    return hashlib.sha256(json.dumps([*settings, hashes]).encode()).hexdigest()[:16]
