"""Describes the interface of the CIIC that is on the path, as plain JSON values."""

import argparse
import dataclasses
import importlib.util
import inspect
import pkgutil
import re

from detectron2.config import get_cfg

from captioner.config import Config, flatten, shipped_configs
from ciic.cli import COMMANDS
from iod.config import default_config

_PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "keyword "}


def parameters(name):
    """Of a function, or of a class that users build. Other things need only exist."""
    value = pkgutil.resolve_name(name)
    if name == "ciic.audit" and inspect.ismodule(value):
        # As it was in the second release.
        value = pkgutil.resolve_name("ciic.audit.black_box:audit")
    if not inspect.isroutine(value) and name != "ciic.EvidenceCheck":
        return None
    return [
        _PREFIXES.get(each.kind.name, "")
        + each.name
        + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(value).parameters.values()
    ]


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


def settings():
    """The defaults of all three networks' settings, but for detectron2's own."""
    # The first release had no ciic.runs.
    module = "ciic.presets" if importlib.util.find_spec("ciic.presets") else "ciic.runs.presets"
    primary = pkgutil.resolve_name(f"{module}:load_preset")("paper").primary
    stock = dict(flatten(get_cfg()))
    return {
        **dict(flatten(dataclasses.asdict(Config()) | {"primary": dataclasses.asdict(primary)})),
        **{key: value for key, value in flatten(default_config()) if key not in stock},
    }


def configs():
    return sorted(
        p.relative_to(shipped_configs()).as_posix() for p in shipped_configs().rglob("*.yaml")
    )


def routes():
    if not importlib.util.find_spec("ciic.serving.endpoint"):
        return {}
    endpoint = pkgutil.resolve_name("ciic.serving.endpoint")
    if importlib.util.find_spec("ciic.captioning.opening"):
        options = pkgutil.resolve_name("ciic.captioning.opening:open_captioner")(None).options
    else:
        # Before 0.4.0.
        options = [
            f.name
            for f in dataclasses.fields(
                pkgutil.resolve_name("captioner.generation.decoding:Decoding")
            )
        ]
    return {endpoint.ROUTE: sorted(options)}


def shown_in(manual):
    """The part of the interface that the text of a manual shows."""

    def is_shown(word):
        return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", manual)

    names = set(re.findall(r"\b(?:ciic|iod)\.(?!pt\b|h5\b|json\b|tsv\b|__)\w+(?:\.\w+)*", manual))
    names |= {f"ciic.{name}" for name in re.findall(r"`(Model\.\w+)", manual)}
    if is_shown("set_dictionary"):
        names.add("iod.InterventionalOutputLayers.set_dictionary")
    return {
        "names": {name: parameters(name) for name in names},
        "flags": {
            command: {
                flag: each for flag, each in found.items() if flag[0] != "-" or is_shown(flag)
            }
            for command, found in flags().items()
        },
        "settings": {
            key: value
            for key, value in settings().items()
            if is_shown(re.sub(r"^(xe|scst)\.", "STAGE.", key)) or is_shown(key)
        },
        "configs": {name: None for name in configs() if is_shown(name[:-5].split("/")[-1])},
        "routes": {
            route: options for route, options in routes().items() if f"7860{route}" in manual
        },
    }
