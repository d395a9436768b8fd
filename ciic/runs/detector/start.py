"""The trained detector that `--from` or MODEL.WEIGHTS names, as the commands open it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from captioner.config import find_config, is_preset
from captioner.errors import InputError
from captioner.storage.reading import read_json
from iod.roi_heads import InterventionalROIHeads
from iod.settings_record import DETECTOR_FILE, SETTINGS_FILE
from iod.start import Start, adopt_settings, read_start
from iod.weights import is_file_name

from ...formats.image_lists import read_image_names
from ...views.detector import as_input_error, config_files, load_config
from ..folder import DEFAULT_RUN, RunFolder


class StartOptions(NamedTuple):
    # --from, --detector-config and --trained-on.
    plain: Path | None = None
    own_config: str | Path | None = None
    trained_on: str | Path | None = None
    allow_pickle: bool = False


@as_input_error()
def open_start(
    cfg: CfgNode, config: str | Path, overrides: Sequence[str], options: StartOptions
) -> Start | None:
    """If there is such a detector, `cfg` gets its settings. `cfg` is `config` with `overrides`."""
    given, own = set(overrides[::2]), options.own_config
    if own is None and _is_detectron2s_own(config, options):
        own = config
        if options.plain:
            _turn_to_fine_tuning(cfg, given)
    if options.plain:
        if "MODEL.WEIGHTS" in given:
            raise InputError("--from brings its own weights. Leave MODEL.WEIGHTS out.")
        cfg.MODEL.WEIGHTS = str(_plain_file(options.plain))

    path, start = Path(cfg.MODEL.WEIGHTS), None
    has_begun = any(Path(cfg.OUTPUT_DIR, "plain").glob("*.pth"))
    # A stage that has begun no longer needs its first weights.
    is_gone = has_begun and not path.exists()
    if options.plain or (is_file_name(cfg.MODEL.WEIGHTS) and not is_gone):
        own_file = find_config(own, ".") if own else None
        start = read_start(path, own_file, allow_pickle=options.allow_pickle)
    if start is None:
        if options.plain:
            raise InputError(f"{path}: is no whole Faster R-CNN. Give a backbone as MODEL.WEIGHTS.")
        if options.own_config or options.trained_on:
            flag = "--trained-on" if options.trained_on else "--detector-config"
            raise InputError(
                f"{flag} describes a trained detector to start from, and there is none."
            )
        return None

    if options.plain and start.intervenes:
        raise InputError(f"{path}: has the intervention already. Give its plain/{DETECTOR_FILE}.")
    if options.own_config and start.class_names is not None:
        raise InputError(f"{path}: holds its own config. Leave --detector-config out.")
    if not (has_begun and _began_under_our_settings(cfg)):
        adopt_settings(cfg, start, given)
    if options.trained_on:
        start = start._replace(trained_on=read_image_names(Path(options.trained_on)))
    return start._replace(is_plain_stage=options.plain is not None)


def _plain_file(path: Path) -> Path:
    """From a file, a stage's folder, a detector's folder or a run."""
    folders = RunFolder(path).detector / "plain", path / "plain", path
    files = (folder / DETECTOR_FILE for folder in folders)
    return next(filter(Path.is_file, files), path)


def _is_detectron2s_own(config: str | Path, options: StartOptions) -> bool:
    """Whether it describes a plain detector, and takes nothing from our presets."""
    if any(map(is_preset, config_files(config))):
        return False
    heads = load_config(config, allow_pickle=options.allow_pickle).MODEL.ROI_HEADS.NAME
    return bool(heads == "StandardROIHeads")


def _turn_to_fine_tuning(cfg: CfgNode, given: set[str]) -> None:
    """A detector's own config names the heads, data and folder of the training that it has had."""
    ours = {
        "MODEL.ROI_HEADS.NAME": InterventionalROIHeads.__name__,
        "MODEL.MASK_ON": False,
        "MODEL.KEYPOINT_ON": False,
        "DATASETS.TRAIN": (),
        "DATASETS.TEST": (),
        "OUTPUT_DIR": str(RunFolder(Path(DEFAULT_RUN)).detector),
    }
    cfg.merge_from_list([each for pair in ours.items() if pair[0] not in given for each in pair])


def _began_under_our_settings(cfg: CfgNode) -> bool:
    """Releases before IOD.COMPILE took none from the weights, and their stages go on so."""
    record = Path(cfg.OUTPUT_DIR, "plain", SETTINGS_FILE)
    return record.exists() and "IOD.COMPILE" not in read_json(record)
