"""A pretrained model is known by its weights, wherever they came from."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

from torch import nn


def weights_identity(model: nn.Module, *settings: object) -> str:
    """Of a model in float32. Without the weights' names, which vary with a library's version."""
    tensors = (value for value in model.state_dict().values() if value.is_floating_point())
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(hashlib.sha256, (value.contiguous().numpy() for value in tensors))
        hashes = sorted(each.hexdigest() for each in found)
    return hashlib.sha256(json.dumps([*settings, hashes]).encode()).hexdigest()[:16]
