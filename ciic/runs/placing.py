"""Making a model ready to caption on a device, perhaps in int8."""

import torch

from captioner.errors import InputError
from captioner.modeling.model import CIIC
from captioner.runtime.packed_weights import pack, pack_linears


def place_model(model: CIIC, device: torch.device, *, int8: bool = False) -> None:
    if int8 and (device.type != "cpu" or not has_int8()):
        raise InputError(
            "int8 needs --device cpu, and a torch with quantized kernels for this processor."
        )
    model.to(device).eval()
    for layer in pack_linears(model):
        layer.int8 = int8


def has_int8() -> bool:
    """By trying, since on Arm torch may choose an engine that has kernels only for x86."""
    try:
        pack(torch.ones(2, 2), None, torch.int8)(torch.ones(1, 2))
    except (AttributeError, RuntimeError):
        return False
    return True
