"""spaCy's small English parser. PyPI does not have its model, so it comes from conda-forge."""

import functools
import importlib.util
import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.writing import atomic_write

from ...downloads.transfer import DownloadError, fetch

logger = logging.getLogger(__name__)

# spaCy's Doc, Span and Token.
Doc: TypeAlias = Any
Sentence: TypeAlias = Any
Token: TypeAlias = Any

_NAME, _VERSION = "en_core_web_sm", "3.8.0"
_PACKAGE = f"spacy-model-{_NAME}-{_VERSION}-pyhd8ed1ab_0.conda"
_CHECKSUM = "sha256:27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121"


def parse(captions: Iterable[str]) -> Iterator[Doc]:
    """A line break always ends a sentence, as in a list."""
    parser = _parser()

    def prepared(caption: str) -> Doc:
        doc = parser.make_doc(caption.replace("\xa0", " "))
        for token in doc[1:]:
            if "\n" in doc[token.i - 1].text:
                token.is_sent_start = True
            elif token.is_space or doc[token.i - 1].text[-1] not in ".!?\"')*\u201d \t":
                token.is_sent_start = False
        return doc

    parsed: Iterator[Doc] = parser.pipe(map(prepared, captions), batch_size=32)
    return parsed


@functools.cache
def _parser() -> Any:
    import spacy

    is_installed = importlib.util.find_spec(_NAME) is not None
    return spacy.load(_NAME if is_installed else _fetched(), exclude=["ner"])


def _fetched() -> Path:
    import rattler
    from rattler.package_streaming import extract

    if (folder := cache_folder("parser") / f"{_NAME}-{_VERSION}").is_dir():
        return folder
    logger.info("Downloading spaCy's English parser, once.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        address = f"{rattler.Channel('conda-forge').base_url}noarch/{_PACKAGE}"
        try:
            fetch(address, package := Path(scratch, _PACKAGE), _CHECKSUM)
        except DownloadError as error:
            raise InputError(
                f"The English parser cannot be downloaded: {error} Without a network, install "
                f"spaCy's {_NAME}, or copy {folder} from another machine."
            ) from error
        extract(package, Path(scratch, "unpacked"))
        if not folder.is_dir():
            with atomic_write(folder, shared=True) as partial:
                next(Path(scratch).rglob(f"{_NAME}/{folder.name}")).rename(partial)
    return folder
