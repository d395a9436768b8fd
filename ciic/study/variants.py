"""What a study can compare."""

import re
from dataclasses import dataclass, replace

from captioner.errors import InputError

# Each detector's difference from the preset's. They share the first, plain stage.
DETECTORS = {
    "iod": [],
    "plain-detector": ["MODEL.ROI_HEADS.NAME", "StandardROIHeads"],
    "no-prior": ["IOD.PRIOR", "none"],
}

_CIIC = (
    *("model.uft=true", "model.intervention=layers", "model.words=onehot"),
    *("dictionaries.random=false", "dictionaries.constant=false", "grounded=false"),
)
_TABLE_1 = {
    "base": ("model.uft=false", "model.intervention=none"),
    "itd": ("model.uft=false",),
    "uft": ("model.intervention=none",),
    "ciic": (),
}
_ONE_HOT = {
    **_TABLE_1,
    "plain-detector": (),
    "constant": ("dictionaries.constant=true",),
    "inert": ("dictionaries.constant=true",),
    "random-dictionaries": ("dictionaries.random=true",),
    "control": ("dictionaries.random=true",),
    "no-prior": (),
    "grounded": ("grounded=true",),
}
GLOVE = "-glove"
VARIANTS: dict[str, tuple[str, ...]] = _ONE_HOT | {
    name + GLOVE: (*settings, "model.words=glove") for name, settings in _ONE_HOT.items()
}
KINDS = list(_ONE_HOT)
DEFAULT = [*_TABLE_1, "plain-detector", "constant", "random-dictionaries", "grounded"]
_SETTING = re.compile(
    r"[a-z0-9_.]+=[\w.-]+|(primary\.backbone|data\.primary|data\.iod|xe\.init)=[\w./-]+"
)


@dataclass(frozen=True)
class Variant:
    """One of VARIANTS with any settings of its own, written as in `grounded+xe.swap=0`."""

    kind: str
    own: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Variant":
        kind, *own = text.strip().split("+")
        kind = kind.replace("_", "-")
        if kind not in VARIANTS:
            raise InputError(
                f"No variant {kind!r}. Choose from {', '.join(KINDS)}, or any with {GLOVE}."
            )
        # The name becomes a file's.
        if bad := [each for each in own if not _SETTING.fullmatch(each)]:
            raise InputError(
                f"Variant {text!r}: {bad[0]!r} is not a captioner setting, or a primary one, "
                "with a plain value. Write it as in grounded+xe.swap=0.2."
            )
        return cls(kind, tuple(own))

    @property
    def name(self) -> str:
        return "+".join([self.kind, *self.own])

    @property
    def file_name(self) -> str:
        """An encoder's name or a path may hold a slash."""
        return self.name.replace("/", "--")

    @property
    def primary(self) -> list[str]:
        """Its own settings of the primary view."""
        return [each for each in self.own if each.startswith("primary.")]

    @property
    def overrides(self) -> list[str]:
        return [*_CIIC, *VARIANTS[self.kind], *self.own]

    @property
    def detector(self) -> str:
        kind = self.kind.removesuffix(GLOVE)
        # These two join two controls, for a study that cannot afford both.
        if kind in ("inert", "control"):
            return "plain-detector"
        return kind if kind in DETECTORS else "iod"

    @property
    def ungrounded(self) -> "Variant":
        """For `grounded`, the `ciic` that it adds to. Otherwise itself."""
        return replace(self, kind=self.kind.replace("grounded", "ciic"))

    @property
    def trained(self) -> "Variant":
        """Variants that differ only in decoding share one model."""
        return replace(self, own=tuple(s for s in self.own if not s.startswith("decode.")))

    @property
    def before_scst(self) -> "Variant":
        """Variants that differ only in SCST share their XE."""
        return replace(self, own=tuple(s for s in self.trained.own if not s.startswith("scst.")))

    @property
    def start(self) -> "Variant | None":
        """With `xe.init=base`, it starts from that variant's XE model of the same seed."""
        names = [each.removeprefix("xe.init=") for each in self.own if each.startswith("xe.init=")]
        return Variant(names[-1]) if names and names[-1] in VARIANTS else None
