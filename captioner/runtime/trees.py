"""Tensors inside nested dataclasses, lists and named tuples."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")


def map_tensors(tree: T, change: Callable[[Tensor], Any]) -> T:
    """A copy, with `change` applied to each tensor."""
    copied: T = _mapped(tree, change)
    return copied


def _mapped(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """No closure: one that calls itself is a cycle, which would keep `change`'s tensors alive."""
    if isinstance(value, Tensor):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _mapped(each, change) for name, each in vars(value).items()})
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    if hasattr(value, "_make"):
        return value._make(_mapped(each, change) for each in value)
    return value


def tensors_of(tree: object) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(tree, found.append)
    return found
