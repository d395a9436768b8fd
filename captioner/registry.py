"""The registries, through which our own parts and plug-ins are chosen by name."""

import dataclasses
import functools
import importlib
import importlib.metadata
import logging
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .errors import InputError, listing

logger = logging.getLogger(__name__)

ENTRY_POINTS = "ciic.plugins"
_REMEDY = (
    "If a plug-in has it, install that, or name its module with --plugin. In Python, import it."
)

Maker = TypeVar("Maker", bound=Callable[..., Any])
# By a part's name and then by key. Only plain values, since checkpoints store them.
PluginSettings = Mapping[str, Mapping[str, Any]]
_PLAIN = str | int | float | None

_settings: dict[str, type] = {}
# What was given to `load_plugins`, for the processes that this one starts.
named_plugins: list[str] = []


class Registry:
    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._makers: dict[str, tuple[Callable[..., Any], type | None]] = {}

    def register(self, name: str, settings: type | None = None) -> Callable[[Maker], Maker]:
        """A decorator. The part's last argument is then one of `settings`, a dataclass."""
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise ValueError(f"{name!r}: a name has lower-case letters, digits and underscores.")
        if settings and not all(isinstance(v, _PLAIN) for v in _defaults(settings).values()):
            raise ValueError(f"{name}: each setting needs a default: text, a number or None.")

        def add(maker: Maker) -> Maker:
            # The same definition may come again, as when a notebook's cell is run twice.
            if name in self._makers and _origin(self._makers[name][0]) != _origin(maker):
                raise ValueError(f"There is a {self.noun} {name!r} already. Choose another name.")
            if settings and _origin(_settings.get(name, settings)) != _origin(settings):
                raise ValueError(f"Another part has settings under {name!r}. Choose another name.")
            self._makers[name] = maker, settings
            if settings:
                _settings[name] = settings
            return maker

        return add

    def require(self, *names: str) -> None:
        _load_installed()
        if unknown := [repr(name) for name in names if name not in self._makers]:
            known = ", ".join(self._makers)
            raise InputError(f"No {self.noun} {listing(unknown)}. Choose from {known}. {_REMEDY}")

    def __contains__(self, name: str) -> bool:
        _load_installed()
        return name in self._makers

    def names(self) -> list[str]:
        """In the order in which they were registered, with ours first."""
        _load_installed()
        return list(self._makers)

    def code(self, names: Iterable[str]) -> dict[str, str]:
        """A hash of the source of those that are plug-ins, under a name for messages."""
        hashers = [HASHERS[each] for each in HASHERS.names()]
        digests = {n: digest(self[n]) for n in names if n in self for digest in hashers}
        return {f"the code of the {self.noun} {n}": each for n, each in digests.items() if each}

    def make_all(self, given: PluginSettings, *arguments: Any) -> dict[str, Any]:
        """For parts that nobody chooses by name. A maker that has nothing to do gives None."""
        made = {name: self.make(name, given, *arguments) for name in self.names()}
        return {name: part for name, part in made.items() if part is not None}

    def __getitem__(self, name: str) -> Callable[..., Any]:
        self.require(name)
        return self._makers[name][0]

    def make(self, name: str, given: PluginSettings, *arguments: Any) -> Any:
        maker, has_settings = self[name], self._makers[name][1] is not None
        if has_settings:
            return maker(*arguments, _validated(name, given.get(name, {})))
        return maker(*arguments)


MODELS, REWARDS, METRICS = Registry("model part"), Registry("reward"), Registry("metric")
LOSSES, DICTIONARIES = Registry("loss"), Registry("dictionary")
# The seams through which `ciic` joins the captioner. Whatever is registered in them takes part.
READERS, MATCHERS = Registry("reader of captions"), Registry("matcher of photos")
SPLITTERS, HASHERS = Registry("splitter of a data set"), Registry("hasher of source code")
HOOKS, EXTRAS = Registry("hook in a stage"), Registry("extra entry of a checkpoint")
PROCESSORS, RANKERS = Registry("processor of scores"), Registry("ranker of a beam")
DIAGNOSTICS, OPTIMIZERS = Registry("diagnostic"), Registry("optimiser")


@functools.cache
def has_ciic() -> bool:
    """Whether the package `ciic` lies beside this one. If so, its parts are now registered."""
    is_there = (Path(__file__).resolve().parent.parent / "ciic" / "seams.py").is_file()
    if is_there:
        importlib.import_module("ciic.seams")
    return is_there


def names_in(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def settings_of(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A part's settings in full: its defaults, and `given` as checked values."""
    _load_installed()
    if name not in _settings and not given:
        return {}
    found = dataclasses.asdict(_validated(name, given))
    return {key: each if isinstance(each, _PLAIN) else str(each) for key, each in found.items()}


def load_plugins(names: Iterable[str]) -> None:
    """Import modules, each by its name or as a .py file. Only a user's command names them."""
    has_ciic()
    for name in names:
        path, module = Path(name), name
        if path.suffix == ".py":
            if not path.is_file():
                raise InputError(f"--plugin {name}: no such file. Check the path.")
            name, module = str(path.resolve()), path.stem
            # Last, so that a file beside it cannot shadow a library.
            sys.path.append(str(path.resolve().parent))
        try:
            loaded = importlib.import_module(module)
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            raise InputError(f"--plugin {name}: cannot be imported: {error}") from error
        if path.suffix == ".py" and Path(loaded.__file__ or "").resolve() != Path(name):
            raise InputError(f"--plugin {name}: another module is called {module}. Rename yours.")
        named_plugins.append(name)


@functools.cache
def _waiting() -> list[importlib.metadata.EntryPoint]:
    return list(importlib.metadata.entry_points(group=ENTRY_POINTS))


def _load_installed() -> None:
    """All of them, whichever name is asked for, so that no file decides what is imported."""
    has_ciic()
    while _waiting():
        entry = _waiting().pop()
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop every command.
            logger.warning("The plug-in %s cannot be loaded: %r", entry.value, error)


def _validated(name: str, given: Mapping[str, Any]) -> Any:
    from pydantic import TypeAdapter, ValidationError

    if name not in _settings:
        raise InputError(f"plugins.{name}: no part of that name has settings. {_REMEDY}")
    known = _defaults(_settings[name])
    if unknown := given.keys() - known.keys():
        raise InputError(
            f"plugins.{name} has no setting {min(unknown)!r}, only {', '.join(known)}."
        )
    try:
        return TypeAdapter(_settings[name]).validate_python(dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, ["plugins", name, *first["loc"][:1]]))
        raise InputError(f"{key}: {first['msg']}, not {first['input']!r}.") from error


def _defaults(settings: type) -> dict[str, Any]:
    return {each.name: each.default for each in dataclasses.fields(settings)}


def _origin(maker: Any) -> tuple[object, object]:
    return getattr(maker, "__module__", None), getattr(maker, "__qualname__", maker)
