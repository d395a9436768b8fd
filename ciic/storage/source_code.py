"""A hash of a plug-in's source, which is an input like any other."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from captioner.storage.digests import value_digest

_OURS = ("captioner", "ciic", "iod")


@functools.cache
def source_digest(part: Any) -> str | None:
    """Of a class or function, and of the user's code and constants that it names. None for ours.

    Comments, layout and the other parts of its file do not count.
    """
    if (package := _package(getattr(part, "func", part))) in _OURS:
        return None
    texts, waiting, seen = set[str](), [("", part)], dict[int, object]()
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, FunctionType | type | functools.partial):
            if id(value) not in seen and _is_users(value, package):
                seen[id(value)] = value
                texts.add(f"{name}: {_source(value)}")
                waiting += _named_by(value, package)
        else:
            # Anything but a constant, such as a tensor or a logger, is state.
            with contextlib.suppress(TypeError, ValueError):
                constant = sorted(value) if isinstance(value, set | frozenset) else value
                texts.add(f"{name} = {json.dumps(constant)}")
    return value_digest(sorted(texts))[:16]


def _package(value: Any) -> str:
    return str(getattr(inspect.getmodule(value), "__name__", "")).partition(".")[0]


def _is_users(value: Any, package: str) -> bool:
    """In the plug-in's own package, or in no installed library."""
    if isinstance(value, functools.partial) or (own := _package(value)) == package:
        return True
    file = getattr(inspect.getmodule(value), "__file__", None) or ""
    return own not in (*_OURS, *sys.stdlib_module_names) and "-packages" not in file


def _source(value: Any) -> str:
    if not isinstance(value, FunctionType):
        return " ".join(base.__name__ for base in getattr(value, "__bases__", ()))
    try:
        text = inspect.getsource(value.__code__)
        return ast.unparse(ast.parse(f"if True:\n{text}" if text[0].isspace() else text))
    except (OSError, SyntaxError):
        # As at a prompt, which keeps no source.
        return repr([(code.co_code, code.co_names) for code in _codes(value.__code__)])


def _named_by(value: Any, package: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, functools.partial):
        yield from [("func", value.func), ("args", value.args), *value.keywords.items()]
    elif isinstance(value, type):
        yield from (("base", base) for base in value.__bases__)
        # A dataclass's generated methods have no source, and its fields' defaults are here too.
        methods = ("__call__", "__post_init__" if dataclasses.is_dataclass(value) else "__init__")
        for name, member in vars(value).items():
            if not name.startswith("__") or name in methods:
                yield name, inspect.unwrap(getattr(member, "fget", member))
    else:
        names = {name for code in _codes(value.__code__) for name in code.co_names}
        used = inspect.getclosurevars(value).nonlocals
        used = {**used, **{n: value.__globals__[n] for n in names & value.__globals__.keys()}}
        for name, each in used.items():
            if isinstance(each, ModuleType) and _is_users(each, package):
                yield from ((inner, vars(each)[inner]) for inner in names & vars(each).keys())
            else:
                yield name, inspect.unwrap(each) if callable(each) else each


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)
