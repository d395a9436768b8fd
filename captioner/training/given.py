"""The settings that a user gave. Each is obeyed or refused, and never dropped."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..config import (
    Config,
    Role,
    file_settings,
    find_config,
    is_preset,
    keys_with,
    merged,
    shown,
    values_of,
)
from ..errors import InputError


class Given:
    """From `--config` and from `key=value`."""

    def __init__(self, name: str | Path | None, overrides: Sequence[str]) -> None:
        self.values = values_of(merged(Config(), name, overrides))
        self.typed = {override.partition("=")[0].strip() for override in overrides}
        # What the named config says of the weights, with its bases.
        self.of_the_weights = self.typed & keys_with(Role.OF_THE_WEIGHTS)
        # A preset only suggests, but for the model that it is named for.
        self.keys, defaults = set(self.typed), values_of(Config())
        for path, key, _ in file_settings(find_config(name)) if name else []:
            if key in keys_with(Role.OF_THE_WEIGHTS):
                self.of_the_weights.add(key)
            is_own = not is_preset(path) and self.values[key] != defaults.get(key)
            if is_own or (key.startswith("model.") and path == find_config(name or "")):
                self.keys.add(key)

    def dropped(self, config: Config, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that have another value in `config`."""
        used = values_of(config)
        return [key for key in sorted(keys) if not _are_same(self.values[key], used.get(key))]

    def require_obeyed(self, config: Config, cause: str, keys: Iterable[str] | None = None) -> None:
        for key in self.dropped(config, self.keys if keys is None else keys):
            used = shown(values_of(config).get(key))
            raise InputError(f"{self.as_typed(key)} cannot be obeyed, and would be {used}. {cause}")

    def refuse(self, keys: Iterable[str], cause: str) -> None:
        """Those that were typed with another value than their default, and would do nothing."""
        for key in self.dropped(Config(), self.typed.intersection(keys)):
            raise InputError(f"{self.as_typed(key)} would do nothing: {cause}")

    def require_effective(self, config: Config) -> None:
        """Refuse a setting whose switch is off, unless the user turned that off too."""
        if not config.grounded and "grounded" not in self.typed:
            self.refuse(keys_with(Role.OF_GROUNDED), "it needs grounded=true.")
        if config.scst.search != "sample" and "scst.search" not in self.typed:
            self.refuse(["scst.temperature"], "it needs scst.search=sample.")
        self.require_init(config)

    def require_init(self, config: Config) -> None:
        if not config.xe.init:
            self.refuse(["xe.adapt", "xe.warm_start"], "it needs xe.init.")

    def as_typed(self, key: str) -> str:
        return f"{key}={shown(self.values[key])}"


def _are_same(one: object, other: object) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return Path(one).resolve() == Path(other).resolve()
    return one == other
