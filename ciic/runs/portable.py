"""The portable file: a whole model as one safetensors file. docs/formats.md gives the layout."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, uint8

from captioner.errors import InputError, check_format
from captioner.storage.reading import first_bytes
from captioner.storage.writing import Target, atomic_write

FORMAT = "ciic-model"
VERSION = 1
# In the JSON, where a tensor was.
_TENSOR = "$tensor"


def is_portable(path: Path) -> bool:
    return path.is_file() and (path.suffix == ".safetensors" or first_bytes(path, 9)[8:] == b"{")


def write_portable(path: Target, content: dict[str, Any]) -> None:
    """`content` holds built-in types and tensors. Equal tensors that share memory are kept once."""
    tensors: dict[str, Tensor] = {}
    names: dict[object, str] = {}

    def packed(value: Any, place: str) -> Any:
        if isinstance(value, Tensor):
            name = names.setdefault((value.data_ptr(), value.shape, value.dtype), place)
            tensors[name] = value.detach().cpu().contiguous().clone()
            return {_TENSOR: name, "checksum": _checksum(tensors[name])}
        if isinstance(value, dict):
            return {key: packed(each, f"{place}/{key}".lstrip("/")) for key, each in value.items()}
        return value

    text = json.dumps(packed(content, ""), allow_nan=False)
    metadata = {"format": FORMAT, "version": str(VERSION), "content": text}
    metadata["checksum"] = str(zlib.crc32(text.encode()))
    with atomic_write(path) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_portable(path: Path, *parts: str) -> dict[str, Any]:
    """Those of the named parts that the file has."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("version", "")
            number = int(version) if version.isdecimal() else None
            check_format(path, metadata.get("format"), number, FORMAT, VERSION)

            def unpacked(value: Any) -> Any:
                if isinstance(value, dict) and _TENSOR in value:
                    tensor = file.get_tensor(value[_TENSOR]).clone()
                    _require(path, value.get("checksum"), _checksum(tensor))
                    return tensor
                return (
                    {k: unpacked(v) for k, v in value.items()} if isinstance(value, dict) else value
                )

            _require(path, metadata.get("checksum"), str(zlib.crc32(metadata["content"].encode())))
            content = json.loads(metadata["content"])
            return {part: unpacked(content[part]) for part in parts if part in content}
    except InputError:
        raise
    except (
        KeyError,
        OSError,
        RecursionError,
        TypeError,
        ValueError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"{path}: cut off, or not a file from `ciic export` ({error}). Copy it again."
        ) from error


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.flatten().view(uint8).numpy()) if tensor.numel() else 0


def _require(path: Path, stored: object, found: object) -> None:
    if stored not in (None, found):
        raise InputError(f"{path}: damaged, as it does not match its checksums. Copy it again.")
