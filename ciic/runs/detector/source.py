"""Whether a run has a detector, and from where. This module works without detectron2."""

from dataclasses import dataclass
from pathlib import Path

from captioner.errors import InputError

INSTALL_COMMAND = "conda install -c conda-forge detectron2"


def has_detectron2() -> bool:
    try:
        import detectron2  # noqa: F401
    except ImportError:
        return False
    return True


def require_detectron2(purpose: str) -> None:
    if not has_detectron2():
        raise InputError(
            f"{purpose} needs detectron2, which is not installed. Run: {INSTALL_COMMAND}"
        )


@dataclass(frozen=True)
class DetectorSource:
    # Boxes to train a detector on, or a detector trained elsewhere, or neither.
    instances: str | Path | None = None
    trained: str | Path | None = None
    config: str | Path | None = None
    allow_pickle: bool = False
    # A list of the images that `trained`, or a whole detector in MODEL.WEIGHTS, was trained on.
    trained_on: str | Path | None = None

    @property
    def gives_view(self) -> bool:
        return bool(self.instances or self.trained)

    def check(self, *, has_overrides: bool) -> None:
        if self.instances and self.trained:
            raise InputError(
                "Give --instances to train a detector or --detector to use one, not both."
            )
        if (has_overrides and not self.instances) or (self.config and not self.gives_view):
            raise InputError("Detector settings were given, but no --instances to train one on.")
        if self.trained_on and not self.gives_view:
            raise InputError("--trained-on describes a --detector, and none was given.")
        if self.gives_view:
            require_detectron2("The IOD view")
