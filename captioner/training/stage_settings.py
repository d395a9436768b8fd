"""A stage's settings: the user's, the run's own, and those of the model that it starts from."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from ..checkpoint import FROM_XE, Checkpoint, scst_is_stale, stored_config
from ..config import (
    Config,
    Role,
    apply_overrides,
    changed_settings,
    configured,
    given_keys,
    keys_with,
    load_config,
    merged,
    require_ciic_for,
    shown,
    values_of,
)
from ..errors import InputError
from .given import Given

logger = logging.getLogger(__name__)


def stage_config(stage: str, name: str | Path | None, overrides: Sequence[str]) -> Config:
    """The paper's settings, or for SCST those of the run, with a file's and then the overrides."""
    if stage == "xe":
        config = load_config(name or "paper", overrides)
    else:
        run_settings = _settings_of_the_run(merged(Config(), name, overrides))
        config = configured(run_settings, name, overrides)
    keep_precision(config, stage, given_keys(name, overrides))
    require_ciic_for(config, stage)
    given = Given(name, overrides)
    follow_start(config, stage, given)
    if stage == "scst":
        given.refuse(["scst.skip"], "this is that stage.")
        if not config.scst.init:
            of_xe = [key for key in given.typed if key.startswith("xe.")]
            changed = given.dropped(stored_config(scst_start(config)), of_xe)
            given.refuse(set(changed) - keys_with(Role.INCIDENTAL), "XE is over.")
    if config.grounded and not config.can_ground() and "grounded" in given.keys:
        raise InputError("grounded=true needs data.instances, or data.objects=captions.")
    given.refuse(keys_with(Role.OF_FIT), "it is for `ciic fit`.")
    given.require_effective(config)
    return config


def follow_start(config: Config, stage: str, given: Given) -> None:
    """Take the settings of the weights from the checkpoint that the stage starts from, if any."""
    path, init = Path(config.out, stage, "last.pt"), getattr(config, stage).init
    if path.exists() and not is_stale(config, stage) and (init or stage == "scst"):
        remedy = "Restore it, or choose another output folder."
        follow(config, stored_config(path), given, f"{path} was trained so. {remedy}")
    elif (start := initial_path(config, stage)) is not None:
        remedy = (
            "To start another model from its weights, give it as xe.init, with xe.warm_start=true."
        )
        is_warm = stage == "xe" and config.xe.warm_start
        follow(config, stored_config(start), given, f"{start} was trained so. {remedy}", is_warm)


def follow(config: Config, theirs: Config, given: Given, cause: str, is_warm: bool = False) -> None:
    """A setting of the weights that was `given` must be theirs too, but in a warm start."""
    of_plugins = {f"plugins.{name}." for name in theirs.model_plugins()}
    keys = given.of_the_weights | {key for key in given.keys if key.startswith(tuple(of_plugins))}
    if is_warm:
        # The rows of the words' tables are that vocabulary's.
        keys &= {"data.min_count"} & given.keys
    if config.xe.adapt:
        keys -= {"data.min_count"}
    given.require_obeyed(theirs, cause, keys)
    taken = keys_with(Role.OF_THE_WEIGHTS) - given.of_the_weights - {"data.min_count"}
    if not config.xe.adapt and "data.splitting" not in given.keys:
        taken |= {"data.splitting"}
    values = values_of(theirs)
    apply_overrides(config, [f"{key}={shown(values[key])}" for key in taken])
    for name, settings in theirs.model_plugins().items():
        own = {
            k: v
            for k, v in config.plugins.get(name, {}).items()
            if f"plugins.{name}.{k}" in given.keys
        }
        config.plugins[name] = settings | own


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
