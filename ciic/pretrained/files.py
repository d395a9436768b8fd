"""From a model's name or folder to its files."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from captioner.errors import InputError
from captioner.storage.digests import file_digest, value_digest
from captioner.storage.reading import read_json

logger = logging.getLogger(__name__)


class Purpose(NamedTuple):
    """What a model is wanted for, in the words of error messages."""

    what: str
    # A model that would do, and what to do with a local copy in FOLDER.
    example: str
    local_copy: str = "Then give FOLDER in place of the name."
    # What else to try if loading fails.
    hint: str = ""

    def refusal(self, name: str, cause: str, remedy: str = "") -> InputError:
        remedy = remedy or f"Give a name such as {self.example}, or a model's folder."
        return InputError(f"{name}: cannot be loaded as {self.what}: {cause}. {remedy}")

    @contextlib.contextmanager
    def loading(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Several libraries, with many types each.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            remedy = f"Check that its files are whole, or can be downloaded. {self.hint}".strip()
            raise self.refusal(name, cause, remedy) from error


IMAGE_TO_TEXT = Purpose("an image-to-text model", "HuggingFaceTB/SmolVLM-256M-Instruct")


def is_timm(name: str) -> bool:
    """Whether timm has a model of this name. It would also take an address, which is none."""
    # Told without timm where possible, since importing it takes seconds.
    if ":" in name or "/" in name.removeprefix("timm/"):
        return False
    import timm

    return timm.is_model(name.removeprefix("timm/"))


class ModelFiles:
    """A folder, or one commit on Hugging Face's hub, where timm's models lie too."""

    def __init__(self, name: str, purpose: Purpose, revision: str | None = None) -> None:
        self.name, self.purpose = name, purpose
        # None for a folder.
        self.revision: str | None = None
        if Path(name).is_dir():
            if not (config := Path(name, "config.json")).is_file():
                raise self.refusal("it holds no config.json, so it is no model's folder")
        else:
            self.name = self._repository()
            config = self._fetch_config(revision)
            # The hub's cache keeps each commit's files in a folder of its name.
            self.revision = config.parent.name
        with purpose.loading(self.name):
            self.description: dict[str, Any] = dict(read_json(config))
        self.kind = str(self.description.get("model_type"))
        parts = (self.description, *self.description.values())
        self.is_quantised = any(isinstance(p, dict) and p.get("quantization_config") for p in parts)

    def refusal(self, cause: str, remedy: str = "") -> InputError:
        return self.purpose.refusal(self.name, cause, remedy)

    def file(self, name: str) -> Path | None:
        """One of its files, downloaded if need be. None if it has no such file."""
        if not self.revision:
            return path if (path := Path(self.name, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        # A commit's files never change, and asking a hub that is down takes a minute.
        if cached := try_to_load_from_cache(self.name, name, revision=self.revision):
            return Path(cached) if isinstance(cached, str) else None
        with self.purpose.loading(self.name), contextlib.suppress(errors.RemoteEntryNotFoundError):
            logger.info("Downloading %s of %s, once.", name, self.name)
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        return None

    @functools.cached_property
    def outage(self) -> str:
        """Why the hub is of no use now, if so. Its own client would retry for minutes."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        try:
            get_hf_file_metadata(hf_hub_url(self.name, "config.json"))
        except errors.HfHubHTTPError as error:
            status = error.response.status_code
            return f"is busy or down (status {status})" if status == 429 or status >= 500 else ""
        except errors.HFValidationError:
            return ""
        except Exception:  # The hub's client raises types that change between versions.
            return "cannot be reached"
        return ""

    def require_cached(self, name: str, revision: str | None) -> Path:
        """For an outage."""
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.name, name, revision=revision), str):
            return Path(cached)
        raise self._not_downloaded(self.outage)

    def _not_downloaded(self, outage: str) -> InputError:
        return self.refusal(
            f"it is not downloaded yet, and huggingface.co {outage}",
            "Try again later, or give a local copy. On a machine with a network, run `hf download "
            f"{self.name} --local-dir FOLDER`, and bring that folder here. "
            + self.purpose.local_copy,
        )

    def identity(self) -> str:
        """The hub's commit, or a hash of a folder's files."""
        if self.revision:
            return f"{self.name}@{self.revision}"
        return value_digest(list(map(file_digest, self._in_folder())))

    def stamp(self) -> str:
        """Changes whenever the files may have, and so can key a cache without reading them."""
        files = [] if self.revision else self._in_folder()
        stats = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
        return value_digest([self.name, self.revision, stats])

    def _in_folder(self) -> list[Path]:
        return sorted(filter(Path.is_file, Path(self.name).iterdir()))

    def _repository(self) -> str:
        if is_timm(name := self.name):
            import timm

            with contextlib.suppress(RuntimeError):  # An unknown tag.
                known = timm.models.get_pretrained_cfg(name.removeprefix("timm/"))
                if known and known.hf_hub_id:
                    return str(known.hf_hub_id)
            raise self.refusal("timm has no pretrained weights of that name")
        if name.count("/") != 1 or ":" in name or name.startswith((".", "/", "~")):
            raise self.refusal(f"there is no such {self.purpose.what.split()[-1]} or folder")
        return name

    def _fetch_config(self, revision: str | None) -> Path:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if re.fullmatch("[0-9a-f]{40}", revision or ""):
            cached = try_to_load_from_cache(self.name, "config.json", revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        if self.outage:
            return self.require_cached("config.json", revision)
        try:
            return Path(hf_hub_download(self.name, "config.json", revision=revision))
        except Exception as error:
            causes = (error, error.__cause__)
            if any(isinstance(e, errors.GatedRepoError) for e in causes):
                raise self.refusal(
                    "it is a gated model",
                    "Accept its terms on its page at huggingface.co, then run `hf auth login`.",
                ) from error
            if any(isinstance(e, errors.HfHubHTTPError | errors.HFValidationError) for e in causes):
                at = f" at revision {revision}" if revision else ""
                raise self.refusal(
                    f"there is no such folder, and huggingface.co has no such model{at}, or does "
                    "not let you read it"
                ) from error
            raise self._not_downloaded("cannot be reached") from error
