"""The captioner's settings. The defaults are the paper preset, but for its precision."""

import dataclasses
import difflib
import enum
import functools
import json
import math
import typing
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from .errors import InputError
from .registry import (
    DICTIONARIES,
    HOOKS,
    LOSSES,
    METRICS,
    MODELS,
    REWARDS,
    has_ciic,
    names_in,
    settings_of,
)
from .storage import limits
from .storage.reading import read_yaml

Count = Annotated[int, Field(ge=1)]
# What takes memory has a limit far above real use, so that a slip of the finger is refused.
Layers = Annotated[int, Field(ge=1, le=48)]
Copies = Literal["pixels", "hash", "bytes"]
LONGEST = 500
Words = Annotated[int, Field(ge=1, le=LONGEST)]
Images = Annotated[int, Field(ge=1, le=limits.BATCH)]
Whole = Annotated[int, Field(ge=0, le=2**63 - 1)]
# Of dropout and the like, which may not take everything.
Rate = Annotated[float, Field(ge=0, le=0.99)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e9)]

T = TypeVar("T")


class Role(enum.Flag):
    """What a setting says of itself. One without a role may not change once a stage has begun."""

    # A place, or the machine. It decides no result.
    INCIDENTAL = enum.auto()
    # It may change when a stage goes on, as it does not shape the weights.
    FREE = enum.auto()
    # It may change too, but the stage then ends otherwise than if it had had it from the start.
    FREE_BUT_INEXACT = enum.auto()
    FREE_AFTER_DIVERGENCE = enum.auto()
    # A stage that starts from a checkpoint takes it from there.
    OF_THE_WEIGHTS = enum.auto()
    # It does nothing without `grounded`.
    OF_GROUNDED = enum.auto()
    # Any other value than its default needs the package `ciic`.
    OF_CIIC = enum.auto()
    # Only `ciic fit` reads it.
    OF_FIT = enum.auto()
    # It tells of one machine or one training, so an exported model has its default.
    PRIVATE = enum.auto()


def setting(default: T, roles: Role) -> T:
    return field(default=default, metadata={"roles": roles})


@dataclass
class DataConfig:
    # A caption file, in any format of docs/data.md.
    captions: str = setting("datasets/coco/dataset_coco.json", Role.INCIDENTAL | Role.PRIVATE)
    # The folder of the photos, to show a few in TensorBoard; null is the caption file's.
    images: str | None = setting(None, Role.INCIDENTAL | Role.PRIVATE)
    # The two views' feature stores. Without `model.uft`, `iod` only serves D1 and may be null.
    primary: str = setting("output/features/primary.h5", Role.INCIDENTAL | Role.PRIVATE)
    iod: str | None = setting("output/features/iod.h5", Role.INCIDENTAL | Role.PRIVATE)
    # Whether to train on the photos that a stopped extraction has done, and leave out the rest.
    partial: bool = setting(False, Role.OF_CIIC | Role.PRIVATE)
    # What shows that two photos are one, so that they stay in one split: their "pixels" where those
    # are at hand, their perceptual "hash" alone, or only equal "bytes".
    copies: Copies = setting("pixels", Role.FREE | Role.OF_CIIC | Role.PRIVATE)
    # Boxes in COCO format, for `grounded`. Only those of the training images are used.
    instances: str | None = setting(None, Role.INCIDENTAL | Role.PRIVATE)
    # Word vectors as text, for `model.words: glove`.
    glove: str = setting("datasets/glove/glove.6B.300d.txt", Role.INCIDENTAL | Role.PRIVATE)
    # Use only each image's best IOD regions; null uses all.
    iod_regions: Count | None = setting(None, Role.OF_THE_WEIGHTS)
    # Rarer training words become <unk>. The paper keeps those seen more than 5 times.
    # null takes 2 to 5, by the amount of text.
    min_count: Count | None = setting(6, Role.OF_THE_WEIGHTS)
    # How captions become tokens: as in the "paper", or as they were "typed". "auto" takes the
    # second, unless the caption file has tokens of its own.
    splitting: Literal["paper", "typed", "auto"] = "paper"
    # Longer captions are cut for XE. The reward and the metrics always see them whole.
    # null follows the training captions.
    max_words: Words | None = 16
    # Loader processes; null means 4 with a GPU and none without.
    workers: Annotated[int, Field(ge=0, le=128)] | None = setting(None, Role.INCIDENTAL)
    # Photos that `ciic fit` extracts at once; null suits the device and the network.
    extract_batch: Annotated[int, Field(ge=1, le=limits.EXTRACTED)] | None = setting(
        None, Role.INCIDENTAL | Role.PRIVATE
    )
    # Where `grounded` learns an image's objects without boxes: nowhere, or from its captions.
    objects: Literal["boxes", "captions"] = "boxes"
    # The objects to look for in captions, as a CHAIR word list; null takes COCO's.
    object_words: str | None = setting(None, Role.FREE | Role.PRIVATE)

    def word_limit(self) -> int:
        return self.max_words or LONGEST


@dataclass
class ModelConfig:
    # The captioner and its layers, by their registered names; see docs/plugins.md.
    name: str = "ciic"
    encoder_layer: str = "uft"
    decoder_layer: str = "itd"
    width: Annotated[int, Field(ge=1, le=4096)] = 512
    heads: Annotated[int, Field(ge=1, le=64)] = 8
    ffn_width: Annotated[int, Field(ge=1, le=16_384)] = 2048
    encoder_layers: Layers = 6
    decoder_layers: Layers = 6
    dropout: Rate = 0.1
    # Dropout after each view's input projection.
    input_dropout: Rate = 0.5
    # "post" normalises each sum (Eq. 6); "pre" each sublayer's input, with a final norm.
    norm: Literal["post", "pre"] = "post"
    # Whether the encoder attends to the IOD view (Eq. 4).
    uft: bool = True
    # Eq. 9 after every decoder layer (the paper), once at the end (the released code), or never.
    intervention: Literal["layers", "final", "none"] = "layers"
    words: Literal["onehot", "glove"] = "onehot"
    # Whether each feature is scaled to a mean of 0 and a deviation of 1 over the training images.
    standardise: bool = False
    # Whether the last primary region is the whole photo. It is then added to every other one.
    whole: bool = False
    # Whether one table serves one-hot words both in and out.
    tie_words: bool = False

    def parts(self) -> tuple[str, ...]:
        return self.name, self.encoder_layer, self.decoder_layer


@dataclass
class DictionaryConfig:
    # D1, by its registered name: "class_means" of confident regions (k-means where no region has
    # a label), or always "kmeans".
    visual: str = "class_means"
    # D2, likewise: "words" takes their vectors, or with one-hot words a learned table.
    linguistic: str = "words"
    # The number of k-means centres of the primary view.
    visual_size: Annotated[int, Field(ge=1, le=4000)] = 500
    # The number of D2's entries; null gives one for each word.
    word_size: Annotated[int, Field(ge=1, le=50_000)] | None = None
    # Whether training changes the entries. With one-hot words D2 is always learned.
    trainable: bool = False
    # A control: D1 and D2 hold fixed noise of their own size and spread.
    random: bool = False
    # A control: every word weighs all entries equally, so that both expectations are constants.
    constant: bool = False

    def parts(self) -> tuple[str, str]:
        return self.visual, self.linguistic


@dataclass
class StageConfig:
    # null follows the number of training images; see `epochs_for`.
    epochs: Count | None = setting(30, Role.FREE_BUT_INEXACT)
    # Stop after this many steps in all, even within an epoch.
    max_steps: Count | None = setting(None, Role.FREE_BUT_INEXACT)
    # Images in a step, over all processes, each with all its captions.
    batch_size: Images = 10
    # Each process takes its share of a step in this many passes, to need less memory.
    accumulate: Count = setting(1, Role.INCIDENTAL)
    # The peak rate; null takes Noam's, (width * warmup_steps) ** -0.5.
    lr: Amount | None = setting(None, Role.FREE_AFTER_DIVERGENCE)
    # What follows the linear warm-up.
    schedule: Literal["noam", "cosine", "constant"] = "noam"
    warmup_steps: Whole = 20000
    # "muon" trains the layers' matrices with Muon, and the rest with Adam. It needs fewer steps,
    # each of which costs more, so it suits large batches.
    optimizer: Literal["adam", "muon"] = setting("adam", Role.OF_CIIC)
    # Decoupled, as in AdamW, and on matrices only.
    weight_decay: Amount = 0.0
    # The greatest gradient norm; null leaves gradients as they are.
    clip_norm: Amount | None = setting(None, Role.FREE_AFTER_DIVERGENCE)
    # The greatest size of each single gradient, after `clip_norm`.
    clip_value: Amount | None = setting(None, Role.FREE_AFTER_DIVERGENCE)
    # Plug-ins' losses to add, by their registered names, with commas between them.
    losses: str | None = setting(None, Role.PRIVATE)
    # Validate after every so many epochs, and at the end.
    validate_epochs: Count = setting(1, Role.FREE_BUT_INEXACT)
    # And also after every so many steps, to watch a long epoch.
    validate_steps: Count | None = setting(None, Role.FREE_BUT_INEXACT)
    # Save last.pt after every so many steps, and after every validation.
    checkpoint_steps: Count = setting(2000, Role.INCIDENTAL)
    # A checkpoint to start from. SCST otherwise takes the run's best XE checkpoint.
    init: str | None = setting(None, Role.FREE | Role.PRIVATE)

    def epochs_for(self, images: int) -> int:
        """If unset, 14 for 2,000 images: more for fewer, which give few steps, and at least 4."""
        return self.epochs or max(4, round(14 * (2000 / images) ** 0.3))

    def steps_for(self, images: int) -> int:
        planned = self.epochs_for(images) * math.ceil(images / self.batch_size)
        return min(planned, self.max_steps or planned)


@dataclass
class XEConfig(StageConfig):
    label_smoothing: Rate = 0.0
    # The most captions of one image in an epoch, drawn anew each time; null takes them all.
    captions: Count | None = None
    # The part of an image's primary regions that a step leaves out, to be quicker.
    drop_regions: Rate = 0.0
    # With `grounded`: the power of the backdoor weights, from 0 (none) to 1 (all).
    backdoor: Fraction = setting(0.0, Role.OF_GROUNDED | Role.OF_CIIC)
    # With `grounded`: how often an image has an object exchanged for another image's.
    swap: Fraction = setting(0.0, Role.OF_GROUNDED | Role.OF_CIIC)
    # With `grounded`: how often one of an image's objects is also shown and named alone.
    closeup: Fraction = setting(0.0, Role.OF_GROUNDED | Role.OF_CIIC)
    # With `init`: whether the vocabulary grows, and the dictionaries are built from the new data.
    adapt: bool = setting(False, Role.OF_CIIC)
    # With `init`: whether the model may differ from that one's. It takes the weights that fit.
    warm_start: bool = setting(False, Role.OF_CIIC | Role.PRIVATE)


@dataclass
class SCSTConfig(StageConfig):
    lr: Amount | None = setting(5e-6, Role.FREE_AFTER_DIVERGENCE)
    schedule: Literal["noam", "cosine", "constant"] = "constant"
    warmup_steps: Whole = 0
    # By its registered name.
    reward: str = setting("cider", Role.PRIVATE)
    # How an image's candidates are found, and how many.
    search: Literal["beam", "sample"] = "beam"
    candidates: Annotated[int, Field(ge=1, le=100)] = 5
    # A candidate's baseline: the mean reward of the image's "others", or its "greedy" caption's.
    baseline: Literal["others", "greedy"] = "others"
    # Of the samples. Under 1, they are nearer to what a beam finds, and have fewer stray words.
    temperature: Annotated[float, Field(ge=0.05, le=10)] = 1.0
    # What the loss is a mean over: a step's candidates, or their words.
    mean_over: Literal["captions", "words"] = "captions"
    # Train on the images with at least so many captions, as fewer give a noisy reward.
    min_captions: Count = 1
    # With `grounded`: the reward for naming an absent or a present object. A typical CIDEr is 1.
    absent_penalty: Amount = setting(0.0, Role.OF_GROUNDED | Role.OF_CIIC)
    present_bonus: Amount = setting(0.0, Role.OF_GROUNDED | Role.OF_CIIC)
    # Whether `ciic fit` leaves this stage out.
    skip: bool = setting(False, Role.INCIDENTAL)


@dataclass
class DecodeConfig:
    beam_size: Annotated[int, Field(ge=1, le=1000)] = 3
    # The most tokens generated, the end token included. null follows `data.max_words`.
    max_words: Words | None = 20
    # For a `grounded` model: the weight of the object penalty, on naming what is not seen.
    check: Amount = setting(1.0, Role.OF_GROUNDED)
    # Stored images searched at once. null follows a GPU's free memory, and is 50 elsewhere.
    batch_size: Images | None = setting(None, Role.INCIDENTAL)
    # Choose, of the beam's captions, the one that agrees best with these stand-in references.
    consensus: Literal["none", "samples", "neighbours", "both", "learned"] = setting(
        "none", Role.OF_CIIC
    )
    # For `ciic fit` on SigLIP: whether an unfamiliar photo gets a plain caption, which can name
    # a subject that no training caption has. And a file of your own nouns, to add to ours.
    names: bool = setting(False, Role.FREE | Role.OF_CIIC | Role.OF_FIT)
    nouns: str | None = setting(None, Role.FREE | Role.OF_CIIC | Role.OF_FIT | Role.PRIVATE)

    def word_limit(self) -> int:
        """Training fills in a null. Before that, it is the paper's."""
        return self.max_words or 20

    def fixed_batch_size(self) -> int:
        """For work that does not follow the device's memory."""
        return self.batch_size or 50


@dataclass
class Config:
    # The folder that gets xe/ and scst/.
    out: str = setting("output/captioner", Role.INCIDENTAL | Role.PRIVATE)
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)] = 1
    # "auto" takes CUDA where there is a GPU; otherwise any torch device.
    device: str = setting("auto", Role.INCIDENTAL | Role.PRIVATE)
    # Of the training passes; the weights stay in float32. "auto" takes bfloat16 where the device
    # has it, and for search too.
    precision: Literal["float32", "bfloat16", "float16", "auto"] = setting(
        "float32", Role.FREE_BUT_INEXACT
    )
    # Whether one CUDA device records each training step as a graph, and replays it.
    graphs: bool = setting(True, Role.INCIDENTAL | Role.PRIVATE)
    # Whether training compiles each layer.
    compile: bool = setting(False, Role.INCIDENTAL | Role.PRIVATE)
    # Whether an NVIDIA GPU may multiply float32 matrices in TF32.
    tf32: bool = setting(False, Role.FREE_BUT_INEXACT | Role.PRIVATE)
    # Further metrics to report on val, by their registered names, with commas between them.
    metrics: str | None = setting(None, Role.FREE | Role.PRIVATE)
    # The score on val that chooses the best checkpoint. Higher is better.
    select: str = setting("CIDEr", Role.PRIVATE)
    # Our addition to the paper; see docs/method.md. It needs `data.instances` or `data.objects`.
    grounded: bool = setting(False, Role.OF_CIIC)
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig, metadata={"roles": Role.OF_THE_WEIGHTS})
    dictionaries: DictionaryConfig = field(
        default_factory=DictionaryConfig, metadata={"roles": Role.OF_THE_WEIGHTS}
    )
    xe: XEConfig = field(default_factory=XEConfig)
    scst: SCSTConfig = field(default_factory=SCSTConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    # The settings of plug-ins, as in plugins.NAME.KEY=VALUE.
    plugins: dict[str, dict[str, Any]] = field(default_factory=dict)

    def val_metrics(self) -> list[str]:
        return ["bleu", "rouge", "cider", *names_in(self.metrics or "")]

    def model_plugins(self) -> dict[str, dict[str, Any]]:
        """The settings of the plug-ins that the weights belong to."""
        return {name: each for name, each in self.plugins.items() if name in self.model.parts()}

    def training_parts(self, stage: str) -> list[str]:
        """The registered parts that shape a stage's weights, beside the model's own."""
        parts = [*self.dictionaries.parts(), *names_in(getattr(self, stage).losses or "")]
        return [*parts, self.scst.reward] if stage == "scst" else parts

    def model_code(self) -> dict[str, str]:
        """A hash of the source of each plug-in that the weights belong to."""
        return MODELS.code(self.model.parts())

    def training_code(self, stage: str) -> dict[str, str]:
        """Likewise, of all that shape a stage's weights or choose among them."""
        code = self.model_code() | HOOKS.code(HOOKS.names())
        code |= LOSSES.code(names_in(getattr(self, stage).losses or ""))
        code |= DICTIONARIES.code(self.dictionaries.parts())
        if self.select != "CIDEr":
            code |= METRICS.code(self.val_metrics())
        return code | REWARDS.code([self.scst.reward]) if stage == "scst" else code

    def stages(self) -> tuple[str, ...]:
        return ("xe",) if self.scst.skip else ("xe", "scst")

    def can_ground(self) -> bool:
        return self.data.instances is not None or self.data.objects == "captions"


@functools.cache
def keys_with(roles: Role, kind: type = Config) -> frozenset[str]:
    """The dotted keys of the settings that have any of these roles, or whose section has."""
    keys = set[str]()
    for each in dataclasses.fields(kind):
        has_role = bool(each.metadata.get("roles", Role(0)) & roles)
        if isinstance(each.type, type) and dataclasses.is_dataclass(each.type):
            every = {inner.name for inner in dataclasses.fields(each.type)}
            keys |= {
                f"{each.name}.{key}" for key in (every if has_role else keys_with(roles, each.type))
            }
        elif has_role:
            keys.add(each.name)
    return frozenset(keys)


def values_of(config: Config) -> dict[str, Any]:
    return dict(flatten(dataclasses.asdict(config)))


def changed_settings(ours: Config, theirs: Config) -> list[str]:
    """The keys that both have, with different values."""
    before = values_of(theirs)
    return [key for key, value in values_of(ours).items() if before.get(key, value) != value]


def require_ciic_for(config: Config, stage: str | None = None) -> None:
    """Without `ciic`, refuse a setting that needs it: to caption, or also to train this stage."""
    if has_ciic():
        return
    idle = [f"{each}." for each in ("xe", "scst") if each != stage] + ([] if stage else ["data."])
    defaults, needy = values_of(Config()), keys_with(Role.OF_CIIC)
    for key in changed_settings(config, Config()):
        if key in needy and not key.startswith(tuple(idle)):
            raise InputError(
                f"The setting {key} needs the package `ciic`, which is not beside `captioner`. "
                f"Put it there, or train with {key}={shown(defaults[key])}."
            )


def shown(value: object) -> str:
    """As a user types it."""
    return value if isinstance(value, str) else json.dumps(value)


def shipped_configs() -> Path:
    """The folder of presets: `configs/` in a checkout, and `ciic_configs` once installed."""
    root = Path(__file__).resolve().parent.parent
    return root / ("ciic_configs" if (root / "ciic_configs").is_dir() else "configs")


def find_config(name: str | Path, group: str = "captioner") -> Path:
    """A config file by path or, failing that, a shipped one by name."""
    shipped, name = shipped_configs() / group, Path(name)
    tries = [name, shipped / name, shipped / f"{name}.yaml"]
    if name.parts[:1] == ("configs",):
        tries.append(shipped_configs().joinpath(*name.parts[1:]))
    for path in tries:
        if path.is_file():
            return path
    found = shipped.rglob("*.yaml") if group == "captioner" else shipped.glob("*.yaml")
    names = sorted(path.relative_to(shipped).with_suffix("").as_posix() for path in found)
    raise InputError(f"{name}: no such config. Give a YAML file, or one of: {', '.join(names)}.")


def load_config(name: str | Path = "paper", overrides: Iterable[str] = ()) -> Config:
    """A preset or YAML file, then `key=value` overrides such as `xe.epochs=5`."""
    return configured(Config(), name, overrides)


def merged(config: Config, name: str | Path | None, overrides: Iterable[str]) -> Config:
    """Change `config` by any file and the overrides, without asking whether they fit together."""
    if name is not None:
        for path, key, value in file_settings(find_config(name)):
            _assign(config, key, value, str(path))
    apply_overrides(config, overrides)
    return config


def given_keys(name: str | Path | None, overrides: Iterable[str]) -> frozenset[str]:
    """The settings that the user gave, as overrides or in a file that is not one of our presets."""
    keys = {override.partition("=")[0].strip() for override in overrides}
    if name is not None:
        settings = file_settings(find_config(name))
        keys |= {key for path, key, _ in settings if not is_preset(path)}
    return frozenset(keys)


def is_preset(path: Path) -> bool:
    return path.resolve().is_relative_to(shipped_configs().resolve())


def configured(config: Config, name: str | Path | None, overrides: Iterable[str] = ()) -> Config:
    """As `load_config`, but changing `config` in place of the defaults."""
    model, name = merged(config, name, overrides).model, name or "the command line"
    if model.width % model.heads or model.width % 2:
        raise InputError(f"{name}: model.width must be even and a multiple of model.heads.")
    if (weights := _weights(model)) > limits.WEIGHTS:
        raise InputError(
            f"{name}: model.width, model.ffn_width and the layers give {weights:,} weights, and "
            f"the limit is {limits.WEIGHTS:,}. Lower them."
        )
    if model.uft and config.data.iod is None:
        raise InputError(f"{name}: model.uft needs data.iod. For one view, set model.uft=false.")
    if config.scst.baseline == "others" and config.scst.candidates < 2:
        raise InputError(f"{name}: scst.candidates=1 needs scst.baseline=greedy.")
    for stage in (config.xe, config.scst):
        if not stage.warmup_steps and (stage.lr is None or stage.schedule == "noam"):
            raise InputError(f"{name}: Noam's schedule and a null lr need warmup_steps above 0.")
    # With their defaults written out, so that a later change of those changes no stored model.
    trained_with = *config.training_parts("xe"), *config.training_parts("scst")
    for part in (*model.parts(), *trained_with, *names_in(config.metrics or "")):
        if part not in config.plugins and (defaults := settings_of(part, {})):
            config.plugins[part] = defaults
    return config


def _weights(model: ModelConfig) -> int:
    """Roughly, and without the vocabulary."""
    layer = 8 * model.width**2 + 2 * model.width * model.ffn_width
    return layer * (model.encoder_layers + model.decoder_layers)


def apply_overrides(config: Any, overrides: Iterable[str]) -> None:
    """Set `key=value` pairs on any config dataclass."""
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"{override!r} is not a setting. Write key=value, as in xe.epochs=5.")
        _assign(config, key.strip(), text, "the command line")


def config_from_dict(values: Mapping[str, Any], source: str) -> Config:
    """A stored config. An earlier release may have allowed greater values than this one."""
    config = Config()
    for key, value in flatten(values):
        _assign(config, key, value, source, limited=False)
    return config


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as (dotted key, value) pairs."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def file_settings(path: Path, children: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str, Any]]:
    """Each key and value with the file that has it, those of a file's base first."""
    if path.resolve() in children:
        raise InputError(f"{path}: is its own base. Break the circle of 'base' keys.")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{path}: a config holds 'key: value' lines; see docs/configuration.md.")
    if "base" in values:
        base = str(values.pop("base") or "")
        try:
            base_path = path.parent / base if (path.parent / base).is_file() else find_config(base)
        except InputError as error:
            raise InputError(f"{path}, key 'base': {error}") from error
        yield from file_settings(base_path, (*children, path.resolve()))
    seen = set()
    for key, value in flatten(values):
        yield path, key, value
        if key in seen:
            raise InputError(f"{path}: the key {key!r} is repeated. Keep one.")
        seen.add(key)


def _assign(config: Any, key: str, value: Any, source: str, limited: bool = True) -> None:
    if isinstance(value, list):
        # Not shown: through YAML's aliases, a short file can hold a list of billions.
        raise InputError(f"{source}: {key} must be one value, not a list.")
    if isinstance(config, Config) and key.startswith("plugins.") and key.count(".") == 2:
        _, part, name = key.split(".")
        given = config.plugins.get(part, {}) | {name: None if value == "null" else value}
        try:
            # A stored model must open without the plug-in of its reward.
            config.plugins[part] = settings_of(part, given) if limited else given
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
        return
    if key not in (known := _kinds(config.__class__)):
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else "docs/configuration.md lists them."
        raise InputError(f"{source}: there is no setting {key!r}. {hint}")
    *sections, name = key.split(".")
    for section in sections:
        config = getattr(config, section)
    try:
        setattr(config, name, _convert(value, known[key], limited))
    except ValueError as error:
        raise InputError(f"{source}: {key} must be {error}, not {value!r}.") from error


@functools.cache
def _kinds(section: Any) -> dict[str, Any]:
    """Each setting's type, by its dotted key."""
    kinds: dict[str, Any] = {}
    for name, kind in typing.get_type_hints(section, include_extras=True).items():
        if hasattr(kind, "__dataclass_fields__"):
            kinds |= {f"{name}.{key}": inner for key, inner in _kinds(kind).items()}
        elif name != "plugins":
            kinds[name] = kind
    return kinds


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config={"str_min_length": 1})


def _convert(value: Any, kind: Any, limited: bool) -> Any:
    """`value` as `kind`, or a ValueError that says what is wanted."""
    adapter = _adapter(kind)
    # From text, since YAML reads 5e-6 as a string and true would pass for 1.
    text = "" if value is None else str(value)
    if type(None) in typing.get_args(kind) and (value is None or text in ("null", "None")):
        return None
    try:
        return adapter.validate_python(text)
    except ValidationError as error:
        if not limited and type(value) is int and error.errors()[0]["type"] == "less_than_equal":
            return value
        raise ValueError(_wanted(adapter.json_schema())) from error


def _wanted(schema: dict[str, Any]) -> str:
    """pydantic's own message gives only the limit that was passed."""
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return f"one of {', '.join(schema['enum'])}"
    if "minimum" not in schema:
        return "true or false" if schema["type"] == "boolean" else "text"
    noun, most = (
        "a whole number" if schema["type"] == "integer" else "a number",
        schema.get("maximum", 1e9),
    )
    return f"{noun} from {schema['minimum']}" + (f" to {most}" if most < 1e9 else " up")
