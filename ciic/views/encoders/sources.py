"""From an encoder's name or folder to its network."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.reading import read_json

from ...runs.presets import is_timm
from .network import Network

_NAMES = (
    "Give a Hugging Face name such as google/siglip-base-patch16-224, a timm name such as "
    "convnext_tiny.fb_in22k, or a model's folder."
)
# For a trained model, this variable names a folder that holds its encoder.
LOCAL_COPY = "CIIC_ENCODER"
_OFFLINE = (
    "Connect once, or give a local copy. On a machine with a network, run `hf download {0} "
    "--local-dir FOLDER`, and bring that folder here. Then, to use a trained model, set "
    f"{LOCAL_COPY}=FOLDER; to train a new one, give primary.backbone=FOLDER. A run that is fitted "
    "with primary.store_weights=true keeps a copy of its own."
)


def load_network(
    name: str, revision: str | None = None, weights: str | None = None
) -> tuple[Network, str | None]:
    """The network, and the commit that it came from; None if it came from local files."""
    if weights:
        from .timm_network import TimmNetwork

        if not is_timm(name):
            raise InputError(
                f"primary.weights takes the file of a timm model, and {name!r} names none. Give "
                "a model's folder as primary.backbone."
            )
        with _loading(weights):
            return TimmNetwork(name.removeprefix("timm/"), weights), None
    if Path(name).is_dir():
        config, commit, address = Path(name, "config.json"), None, f"local-dir:{name}"
        if not config.is_file():
            raise InputError(f"{name}: holds no config.json, so it is no model's folder. {_NAMES}")
    else:
        name = _repository(name)
        config = _fetch_config(name, revision)
        # The hub's cache keeps each commit's files in a folder of its name.
        commit = config.parent.name
        address = f"hf-hub:{name}@{commit}"
    description = read_json(config)
    with _loading(name):
        if "architecture" in description:
            from .timm_network import TimmNetwork

            return TimmNetwork(address), commit
        from .transformers_network import TransformersNetwork

        return TransformersNetwork(name, commit, description), commit


def _repository(name: str) -> str:
    if is_timm(name):
        import timm

        with contextlib.suppress(RuntimeError):  # An unknown tag.
            known = timm.models.get_pretrained_cfg(name.removeprefix("timm/"))
            if known and known.hf_hub_id:
                return str(known.hf_hub_id)
        raise InputError(f"{name}: timm has no pretrained weights of that name. {_NAMES}")
    if name.count("/") != 1 or ":" in name or name.startswith((".", "/", "~")):
        raise InputError(f"{name}: no such encoder or folder. {_NAMES}")
    return name


def _fetch_config(repository: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision))
    except Exception as error:  # The hub's client raises types that change between versions.
        causes = (error, error.__cause__)
        if any(isinstance(e, errors.HfHubHTTPError | errors.HFValidationError) for e in causes):
            at = f" at revision {revision}" if revision else ""
            raise InputError(
                f"{repository}: no such folder, and huggingface.co has no such encoder{at}, or "
                f"does not let you read it. {_NAMES}"
            ) from error
        raise InputError(
            f"{repository}: not downloaded yet, and huggingface.co cannot be reached. "
            + _OFFLINE.format(repository)
        ) from error


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Two libraries, with many types each.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: cannot be loaded as an image encoder ({cause}). Check that its files are "
            "whole, or can be downloaded."
        ) from error
