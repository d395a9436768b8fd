"""A program written against a release keeps working. record.py wrote down what each one offered."""

import json
import pkgutil
from pathlib import Path

import pytest

from . import interface

RECORDS = {p.parent.name: p for p in sorted(Path(__file__).parent.glob("*/interface.json"))}


@pytest.fixture(params=RECORDS)
def released(request):
    return json.loads(RECORDS[request.param].read_text())


def accepts_every_call(old, new):
    """Whether the parameters `new` take all that `old` took, with the same defaults."""
    positional = [each for each in old if not each.startswith(("keyword ", "**"))]
    for before, now in zip(positional, [*new, *[None] * len(old)], strict=False):
        if before not in (now, now and now.partition("=")[0]):
            return False
    named = {each.removeprefix("keyword ") for each in old[len(positional) :]}
    rest = {each.removeprefix("keyword ") for each in new[len(positional) :]}
    return named <= rest and all("=" in each or "*" in each for each in rest - named)


@pytest.mark.parametrize(
    ("new", "accepts"),
    [
        (["a", "b=1", "keyword c=2"], True),
        (["a=0", "b=1", "d=3", "keyword c=2", "**more"], True),
        (["a", "b=1"], False),
        (["x", "b=1", "keyword c=2"], False),
        (["a", "b=0", "keyword c=2"], False),
        (["a", "keyword b=1", "keyword c=2"], False),
        (["a", "b=1", "keyword c=2", "keyword d"], False),
    ],
)
def test_the_comparison_of_parameters(new, accepts):
    assert accepts_every_call(["a", "b=1", "keyword c=2"], new) == accepts


def faults(place, old, new):
    if isinstance(old, list) and not (isinstance(new, list) and accepts_every_call(old, new)):
        yield f"{place}: took {old}, and now takes {new}"
    for name, member in old.items() if isinstance(old, dict) else ():
        if name in (new or {}):
            yield from faults(f"{place}.{name}", member, new[name])
        else:
            yield f"{place}.{name} is gone"


def test_every_name_is_at_its_old_path_and_takes_its_old_arguments(released):
    found = []
    for path, names in released["names"].items():
        module = pkgutil.resolve_name(f"{path}:")
        now = {n: interface.describe(getattr(module, n)) for n in names if hasattr(module, n)}
        found += faults(path, names, now)
    assert sum(map(len, released["names"].values())) > 500
    assert found == []


def test_every_command_takes_its_old_flags(released):
    for command, flags in released["flags"].items():
        now = interface.flags()[command]
        for flag, old in flags.items():
            new, place = now[flag], f"{command} {flag}"
            assert (new["nargs"], new["default"]) == (old["nargs"], old["default"]), place
            assert new["required"] <= old["required"], place
            assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), place
        assert [flag for flag in now.keys() - flags.keys() if now[flag]["required"]] == []


@pytest.mark.parametrize(
    ("part", "read"),
    [
        ("captioner configs", interface.captioner_config),
        ("detector configs", interface.detector_config),
        ("presets", interface.fit_preset),
    ],
)
def test_every_config_keeps_its_keys_and_values(released, part, read):
    for name, values in released[part].items():
        now = read(name)
        assert {key: now[key] for key in values if key in now} == values, name
