"""Loading a model through transformers or timm, without running code that comes with it."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch

from captioner.errors import listing

from .files import ModelFiles, Purpose

logger = logging.getLogger(__name__)


def load_config(files: ModelFiles) -> Any:
    import transformers

    if files.kind not in transformers.CONFIG_MAPPING:
        raise files.refusal(
            f"transformers knows no model of the type {files.kind!r}, and CIIC runs no code that "
            "comes with a model",
            "Choose another, or upgrade transformers.",
        )
    with files.purpose.loading(files.name), quiet():
        return transformers.AutoConfig.for_model(**_without_code(files.description))


def load_part(files: ModelFiles, auto_class: str, **options: Any) -> Any:
    """A processor or a tokenizer, by the name of one of transformers' Auto classes."""
    import transformers

    options |= {"revision": files.revision, "trust_remote_code": False}
    with files.purpose.loading(files.name), quiet():
        load = getattr(transformers, auto_class).from_pretrained
        # A commit's files never change, and asking a hub that is down takes a minute.
        # But a tokenizer may load wrongly from a cache that only the image encoder has filled.
        if auto_class not in ("AutoProcessor", "AutoTokenizer"):
            with contextlib.suppress(OSError):
                return load(files.name, local_files_only=True, **options)
        elif files.revision and files.outage:
            files.require_cached("tokenizer_config.json", files.revision)
            return load(files.name, local_files_only=True, **options)
        if "config" in options and files.revision:
            logger.info("Downloading %s, once.", files.name)
        return load(files.name, **options)


def load_model(files: ModelFiles, auto_class: str, config: Any = None, **options: Any) -> Any:
    """By default in float32, on the CPU. `config` chooses a part, such as one of its towers."""
    if files.is_quantised and "device_map" not in options:
        raise files.refusal("its weights are quantised", "Give the model that it was made from.")
    options = {"config": config or load_config(files), "dtype": torch.float32} | options
    model, loaded = load_part(files, auto_class, output_loading_info=True, **options)
    missing = sorted(loaded["missing_keys"])
    for owner, found, _ in (f".{key}".partition(".pooler.") for key in missing):
        if found:
            # A classifier's file has none, and transformers has made one up.
            model.get_submodule(owner[1:]).pooler = None
    if missing := [key for key in missing if ".pooler." not in f".{key}"]:
        raise files.refusal(
            f"its files lack {len(missing)} of the {files.purpose.what.split()[-1]}'s weights, "
            f"such as {listing(missing, 2)}"
        )
    return model.eval().requires_grad_(False)


def load_timm(address: str, purpose: Purpose, weights: str | None = None, **options: Any) -> Any:
    """Without its classifier. `weights` is a local file, in place of the download."""
    import timm

    options = {"pretrained": True, "num_classes": 0} | options
    with purpose.loading(weights or address):
        local = {"file": weights} if weights else None
        return timm.create_model(address, pretrained_cfg_overlay=local, **options)


def timm_address(files: ModelFiles) -> str:
    return f"hf-hub:{files.name}@{files.revision}" if files.revision else f"local-dir:{files.name}"


def _without_code(description: dict[str, Any]) -> dict[str, Any]:
    """Some keys of a config.json name classes or kernels to download and run."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in description.items()
        if not key.startswith(("_", "auto_map")) and "implementation" not in key
    }


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """transformers would list every weight of the text tower as unexpected."""
    import transformers

    logs = transformers.logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(level)
