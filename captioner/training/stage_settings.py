"""A stage's settings: the user's, the run's own, and those of the model that it starts from."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from ..checkpoint import FROM_XE, Checkpoint, scst_is_stale, stored_config
from ..config import (
    Config,
    Role,
    changed_settings,
    configured,
    given_keys,
    keys_with,
    load_config,
    merged,
)
from ..errors import InputError

logger = logging.getLogger(__name__)


def stage_config(stage: str, name: str | Path | None, overrides: Sequence[str]) -> Config:
    """The paper's settings, or for SCST those of the run, with a file's and then the overrides."""
    if stage == "xe":
        config = load_config(name or "paper", overrides)
    else:
        run_settings = _settings_of_the_run(merged(Config(), name, overrides))
        config = configured(run_settings, name, overrides)
    keep_precision(config, stage, given_keys(name, overrides))
    return config


def _settings_of_the_run(told: Config) -> Config:
    """Those that SCST has begun with, or else those of the model that it begins from."""
    last = Path(told.out, "scst", "last.pt")
    if last.exists() and not is_stale(told, "scst"):
        config = stored_config(last)
    else:
        config = stored_config(scst_start(told))
        config.scst.init = told.scst.init
    config.out = told.out
    return config


def keep_precision(config: Config, stage: str, given: Collection[str]) -> None:
    """A run that has begun keeps its own, whatever its preset has now, unless one is `given`."""
    if "precision" in given:
        return
    stages = ["xe"] if is_stale(config, stage) else [stage, "xe"]
    paths = [Path(config.out, each, name) for each in stages for name in ("last.pt", "best.pt")]
    if stored := next(filter(Path.is_file, paths), None):
        config.precision = stored_config(stored).precision


def is_stale(config: Config, stage: str) -> bool:
    """Whether this is an SCST stage whose XE model has changed since it began."""
    return stage == "scst" and not config.scst.init and scst_is_stale(Path(config.out))


def initial_path(config: Config, stage: str) -> Path | None:
    """The checkpoint that a new stage starts from, or None for new weights."""
    if stage == "scst":
        return scst_start(config)
    return _existing(config.xe.init, "xe.init") if config.xe.init else None


def scst_start(config: Config) -> Path:
    if config.scst.init:
        return _existing(config.scst.init, "scst.init")
    best = Path(config.out, FROM_XE)
    if not best.is_file():
        raise InputError(f"{best}: missing, and SCST starts from it. Run --stage xe first.")
    return best


def _existing(path: str, setting: str) -> Path:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such checkpoint. Correct or remove {setting}.")
    return Path(path)


def inherit(config: Config, start: Checkpoint, path: Path) -> Config:
    """`config` with the settings that belong to the weights which it starts from."""
    theirs = start.config
    if theirs.model.uft and config.data.iod is None:
        raise InputError(f"{path}: was trained on two views. Set data.iod.")
    data = dataclasses.replace(config.data, iod_regions=theirs.data.iod_regions)
    # A vocabulary that grows takes its new words by the new count.
    if not config.xe.adapt:
        data.min_count = theirs.data.min_count
    inherited = dataclasses.replace(
        config,
        data=data,
        model=theirs.model,
        dictionaries=theirs.dictionaries,
        plugins=config.plugins | theirs.model_plugins(),
    )
    of_weights = keys_with(Role.OF_THE_WEIGHTS)
    if taken := [key for key in changed_settings(config, inherited) if key in of_weights]:
        logger.info("Taking %s from %s.", ", ".join(taken), path)
    return inherited
