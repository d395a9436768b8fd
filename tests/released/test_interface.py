"""A program that follows a release's manual keeps working. record.py wrote down what it shows."""

import json
from pathlib import Path

import pytest

from . import interface

RECORDS = {p.parent.name: p for p in sorted(Path(__file__).parent.glob("*/interface.json"))}

# The defaults that have changed on purpose. CHANGELOG.md has each upgrade step.
NEW_DEFAULTS = {"keyword preset='small'": "keyword preset=None"}
NEW_FLAG_DEFAULTS = {"fit --preset": "None", "train --config": "None", "study --variants": "None"}
NEW_FLAG_DEFAULTS["study --stage"] = "None"
NEW_SETTINGS = {"decode.batch_size": None}
# And what has gone.
REMOVED = {"export --no-captions", "captioner/study_siglip.yaml"}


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


def test_every_name_takes_its_old_arguments(released):
    assert {"ciic.fit", "iod.add_iod_config"} < released["names"].keys()
    for name, old in released["names"].items():
        old, new = old and [NEW_DEFAULTS.get(p, p) for p in old], interface.parameters(name)
        assert old is None or accepts_every_call(old, new), (
            f"{name} took {old}, and now takes {new}"
        )


def test_every_command_takes_its_old_flags(released):
    for command, flags in released["flags"].items():
        now = interface.flags()[command]
        for flag, old in flags.items():
            if (place := f"{command} {flag}") in REMOVED:
                continue
            new = now[flag]
            default = NEW_FLAG_DEFAULTS.get(place, old["default"])
            assert (new["nargs"], new["default"]) == (old["nargs"], default), place
            assert new["required"] <= old["required"], place
            assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), place
        assert [flag for flag in now.keys() - flags.keys() if now[flag]["required"]] == []


def test_every_setting_keeps_its_default(released):
    assert len(released["settings"]) > 60
    now = interface.settings()
    assert {key: now[key] for key in released["settings"]} == released["settings"] | NEW_SETTINGS


def test_every_config_and_route_is_there(released):
    assert released["configs"].keys() - REMOVED <= set(interface.configs())
    for route, options in released["routes"].items():
        assert set(options) <= set(interface.routes()[route])
