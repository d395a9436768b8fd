"""Describes the public interface of the CIIC that is on the path, as plain JSON values."""

import argparse
import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

from detectron2.config import get_cfg

from captioner.config import flatten, load_config, shipped_configs
from ciic.cli import COMMANDS
from iod.config import default_config

PACKAGES = ("captioner", "ciic", "iod")
_PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "keyword "}


def public_names():
    """By module: each name that it defines or exports, with `describe`'s result."""
    found = {}
    for package in map(importlib.import_module, PACKAGES):
        below = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for module in (package, *(importlib.import_module(each.name) for each in below)):
            names = {*_defined_in(module), *getattr(module, "__all__", ())}
            found[module.__name__] = {n: describe(getattr(module, n)) for n in sorted(names)}
    return found


def _defined_in(module):
    for node in ast.parse(Path(module.__file__).read_text()).body:
        names = [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else []
        if isinstance(node, ast.Assign | ast.AnnAssign):
            used = (each for each in ast.walk(node) if isinstance(each, ast.Name))
            names = [n.id for n in used if isinstance(n.ctx, ast.Store) and n.id in vars(module)]
        yield from (name for name in names if name[0] != "_" and name not in ("logger", "T"))


def describe(value):
    """A function's parameters, a class's members, or None for a plain value."""
    if inspect.isclass(value) and _is_ours(value):
        return _members(value)
    if callable(value) and _is_ours(value) and hasattr(value, "__name__"):
        return [_parameter(each) for each in inspect.signature(value).parameters.values()]
    return None


def _is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES


def _parameter(parameter):
    text = _PREFIXES.get(parameter.kind.name, "") + parameter.name
    return text if parameter.default is parameter.empty else f"{text}={parameter.default!r}"


def _members(cls):
    members = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        source = inspect.getsource(base)
        assigned = [
            node.attr
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and getattr(node.value, "id", "") == "self"
        ]
        for name in (*assigned, *inspect.get_annotations(base), *vars(base)):
            if re.fullmatch("[^_].*|__(init|new|call|getitem|contains|len)__", name):
                members[name] = describe(getattr(cls, name, None))
    if hasattr(cls, "_fields"):
        members["__new__"] = [_parameter(p) for p in inspect.signature(cls).parameters.values()]
    return dict(sorted(members.items()))


def flags():
    """By command, and by flag or positional argument."""
    found = {}
    for name, module in COMMANDS.items():
        module.add_arguments(parser := argparse.ArgumentParser(add_help=False))
        found[name] = {
            flag: {
                "nargs": action.nargs,
                "default": str(action.default),
                # Some versions of argparse call a positional that may be empty required.
                "required": action.required and action.nargs != "*",
                "choices": action.choices and list(action.choices),
            }
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
    return found


def captioner_config(name):
    return dict(flatten(dataclasses.asdict(load_config(name))))


def detector_config(name):
    """The values that are not detectron2's own, before they are fitted to this machine."""
    cfg, stock = default_config(), dict(flatten(get_cfg()))
    cfg.merge_from_file(str(shipped_configs() / name))
    return {k: repr(v) for k, v in flatten(cfg) if k not in stock or stock[k] != v}


def fit_preset(name):
    load_preset = importlib.import_module("ciic.presets").load_preset
    preset = load_preset(name)
    return {"detector": preset.detector, **dataclasses.asdict(preset.primary)}


def whole():
    configs = shipped_configs()
    captioners = (p.relative_to(configs / "captioner") for p in configs.glob("captioner/**/*.yaml"))
    return {
        "names": public_names(),
        "flags": flags(),
        "captioner configs": {str(p): captioner_config(p) for p in sorted(captioners)},
        "detector configs": {p.name: detector_config(p.name) for p in configs.glob("*.yaml")},
        "presets": {name: fit_preset(name) for name in ("tiny", "small", "paper")},
    }
