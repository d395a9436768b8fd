"""Finding and loading a trained model's checkpoint and feature stores."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.data.batches import Views, require_features
from captioner.data.fields import field
from captioner.data.store import FeatureStore
from captioner.errors import InputError
from captioner.generation.stored import StoreCaptioner
from captioner.storage.digests import file_digest
from captioner.storage.reading import read_json, read_versioned_json
from captioner.storage.stage_records import StageRecord
from captioner.storage.tensor_files import read_tensors

from ..formats.annotations import read_images
from ..grounded.additions import additions
from ..grounded.confidence import Confidence
from ..grounded.naming.names import Names
from ..grounded.neighbour_index import NeighbourIndex
from .dataset_paths import DatasetPaths
from .folder import RunFolder, run_of
from .portable import is_portable, read_portable

CONFIDENCE_FORMAT = "ciic-confidence", 1
NAMES_FORMAT = "ciic-names", 1


def find_checkpoint(path: Path) -> Path:
    """`path`, or the best on val of a run folder or a captioner's `out` folder."""
    folder = RunFolder(path).captioner if RunFolder(path).captioner.is_dir() else path
    return best_checkpoint(folder) if path.is_dir() else path


def load_checkpoint(path: Path) -> Checkpoint:
    """From a run folder, a captioner's `out` folder or a checkpoint file."""
    if not path.exists():
        raise InputError(f"{path}: no such run folder or checkpoint. Give the --out of `ciic fit`.")
    if is_portable(path):
        return _from_portable(path)
    file = find_checkpoint(path)
    checkpoint = Checkpoint.load(file)
    if run := run_of(file):
        additions(checkpoint).confidence = stored_confidence(run, file)
        additions(checkpoint).names = stored_names(run)
    gather = functools.partial(_gather_neighbour_index, replace(checkpoint, extras={}), file)
    additions(checkpoint).gather_neighbour_index = functools.cache(gather)
    return checkpoint


def stored_confidence(run: RunFolder, checkpoint: Path) -> Confidence | None:
    """The run's, if it was fitted for this very checkpoint."""
    fitted_for = StageRecord(run.confidence.parent).read().get("model")
    if not run.confidence.is_file() or fitted_for != file_digest(checkpoint):
        return None
    return Confidence(**read_versioned_json(run.confidence, *CONFIDENCE_FORMAT)["confidence"])


def stored_names(run: RunFolder) -> Names | None:
    if not run.names.is_file():
        return None
    return Names.from_payload(read_tensors(run.names, *NAMES_FORMAT))


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[None]:
    """Around building a model from a portable file, whose parts may not fit together."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: damaged ({error!r:.200}). Export or copy it again.") from error


def _from_portable(path: Path) -> Checkpoint:
    content = read_portable(path, "captioner", "confidence", "names")
    with whole_file(path):
        saved = content["captioner"]
        weights = {
            k: v.float() if v.is_floating_point() else v for k, v in saved["weights"].items()
        }
        checkpoint = Checkpoint.from_payload(saved | {"weights": weights}, path)
        additions(checkpoint).confidence = content.get("confidence") and Confidence(
            **content["confidence"]
        )
        additions(checkpoint).names = content.get("names") and Names.from_payload(content["names"])
    return checkpoint


def _gather_neighbour_index(checkpoint: Checkpoint, file: Path) -> NeighbourIndex:
    """For a model that was trained without consensus: from the data that it was trained on."""
    run, data = _home(file, checkpoint), checkpoint.config.data
    store = run.store("primary") if run and _is_own(run, "primary", checkpoint) else data.primary
    captions = DatasetPaths().completed(file, checkpoint.config).captions or Path(data.captions)
    split = file.resolve().parent.parent / "split.json"
    for needed in (captions, Path(store), split):
        if not needed.is_file():
            raise InputError(
                f"{needed}: missing. This model was trained without decode.consensus, so "
                "consensus must read its training captions and features. Restore the file."
            )
    trained_on = set(map(str, field(read_json(split), "train", list, str(split))))
    train = [image for image in read_images(captions) if image.id in trained_on]
    if len(train) < len(trained_on):
        raise InputError(f"{captions}: no longer has the training split of {split}. Restore it.")
    features = FeatureStore(store)
    checkpoint.require_view("primary", features.provenance, features.path)
    require_features(features, train)
    return NeighbourIndex.gather(train, features, checkpoint.vocabulary)


def load_store_captioner(path: Path, features: Path | None = None) -> StoreCaptioner:
    """The model at `path` with its own stores, or with those of the run `features`."""
    return with_stores(load_checkpoint(path), path, features)


def with_stores(checkpoint: Checkpoint, path: Path, features: Path | None = None) -> StoreCaptioner:
    """As `load_store_captioner`, for a checkpoint that was already loaded from `path`."""
    if features is None and is_portable(path):
        raise InputError(f"{path}: an exported model has no feature stores. Use `ciic caption`.")
    # The paths in a checkpoint go stale when its run is moved, so the run's own stores come first.
    run, data = RunFolder(features) if features else _home(path, checkpoint), checkpoint.config.data
    for view in checkpoint.views:
        if run and (features or _is_own(run, view, checkpoint)):
            setattr(data, view, str(run.store(view)))
    return StoreCaptioner(checkpoint, Views(checkpoint.config))


def _home(path: Path, checkpoint: Checkpoint) -> RunFolder | None:
    """A model that only lies beside a run may have been trained on another's stores."""
    return run_of(path, or_beside=not Path(checkpoint.config.data.primary).exists())


def _is_own(run: RunFolder, view: str, checkpoint: Checkpoint) -> bool:
    """False if the model was trained on a store elsewhere, such as an imported one."""
    trained_on, own = Path(getattr(checkpoint.config.data, view)), run.store(view)
    return trained_on.parts[-2:] == own.parts[-2:] and own.parent.is_dir()
