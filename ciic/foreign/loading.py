"""Loading a model by name or folder, without running code that comes with it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from captioner.errors import InputError
from captioner.modeling.linear import adopt_linears
from captioner.runtime.devices import choose_device, choose_dtype
from captioner.runtime.memory import keep_freed_memory
from captioner.storage.reading import read_json
from captioner.storage.stage_records import value_digest


class Pretrained:
    """A model's files. `what` is its job, for messages, as in "a detector"."""

    def __init__(self, name: str, what: str, device: str = "auto") -> None:
        self.name, self.what, self.device = name, what, choose_device(device)
        self.dtype, self.revision = choose_dtype("auto", self.device), None
        with self.loading():
            if Path(name).is_dir():
                config = Path(name, "config.json")
                files = (file for file in sorted(Path(name).iterdir()) if file.is_file())
                version = value_digest(
                    [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]
                )
            else:
                from huggingface_hub import hf_hub_download

                config = Path(hf_hub_download(name, "config.json"))
                version = self.revision = config.parent.name
            self.description = read_json(config)
            self.kind = self.description["model_type"]
        # Without a path of this machine.
        self.identity = f"{name if self.revision else Path(name).resolve().name}@{version[:8]}"

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The hub's client and transformers, with many types each.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name}: cannot be loaded as {self.what} ({cause}). Check the name and the "
                "network, or give a folder that holds the model."
            ) from error

    def part(self, kind: str, **options: Any) -> Any:
        """`kind` is one of transformers' Auto classes."""
        with self.loading():
            import transformers

            from ..views.encoders.transformers_network import pretrained

            return pretrained(getattr(transformers, kind), self.name, self.revision, **options)

    def model(self, kind: str) -> Any:
        from ..views.encoders.transformers_network import safe_config

        with self.loading():
            options = {"config": safe_config(self.name, self.description), "dtype": torch.float32}
        model, loaded = self.part(kind, output_loading_info=True, **options)
        if missing := [key for key in loaded["missing_keys"] if "pooler." not in key]:
            raise InputError(
                f"{self.name}: lacks {len(missing)} weights of {self.what}. Choose another."
            )
        keep_freed_memory(self.device.type)
        return adopt_linears(model.eval().requires_grad_(False).to(self.device), self.dtype)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32),
        ):
            yield
