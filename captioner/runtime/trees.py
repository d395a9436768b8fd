"""Tensors inside nested dataclasses, lists and named tuples."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


def map_tensors(tree: T, change: Callable[[Tensor], Any]) -> T:
    """A copy, with `change` applied to each tensor."""

    def mapped(value: Any) -> Any:
        if isinstance(value, Tensor):
            return change(value)
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{name: mapped(each) for name, each in vars(value).items()})
        if isinstance(value, list):
            return list(map(mapped, value))
        return value._make(map(mapped, value)) if hasattr(value, "_make") else value

    copied: T = mapped(tree)
    return copied


def tensors_of(tree: object) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(tree, found.append)
    return found
