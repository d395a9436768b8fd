"""Choosing the torch device."""

import contextlib
import os
from collections.abc import Iterator

import torch

from ..errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"Device {name!r} is not available here. Use auto, cpu or cuda."
        ) from error


def local_device(name: str) -> torch.device:
    """`choose_device`, but under torchrun each process takes its own GPU."""
    device = choose_device(name)
    if device.type != "cuda" or int(os.environ.get("LOCAL_WORLD_SIZE", "1")) == 1:
        return device
    wanted, found = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if wanted > found or ":" in name:
        raise InputError(
            f"{wanted} processes need a GPU each, and device {name!r} gives "
            f"{1 if ':' in name else found}. Lower --nproc-per-node, or use the device "
            f"{'auto' if ':' in name else 'cpu'}."
        )
    return torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    dtype: torch.dtype = getattr(torch, precision)
    return dtype


@contextlib.contextmanager
def using_tf32(wanted: bool) -> Iterator[None]:
    """torch's switch is for the whole process, so it is put back, and else never touched."""
    matmul = torch.backends.cuda.matmul
    # Reading `allow_tf32` raises once a program has set `fp32_precision`.
    if not wanted or (before := matmul.fp32_precision) == "tf32":
        yield
        return
    # This sets both, and the compiler reads both.
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32, matmul.fp32_precision = False, before


def has_bfloat16(device: torch.device) -> bool:
    """Whether the processor multiplies in bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def free_bytes(device: torch.device) -> int:
    """Of a CUDA device, once torch has given back the memory that it only keeps for later."""
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]
