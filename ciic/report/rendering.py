"""Rendering self-contained HTML pages, which load nothing and run only their own script."""

import base64
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
from PIL import Image
from tqdm import tqdm

from captioner.errors import InputError, counted
from captioner.storage.writing import Target, write_text

from ..views.photos import load_small, read_ahead

_TEMPLATES = Path(__file__).parent / "templates"


def write_page(path: Target, template: str, script: str | None = None, **values: object) -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["counted"] = counted
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    code = (_TEMPLATES / script).read_text(encoding="utf-8") if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    write_text(path, templates.get_template(template).render(code=code, digest=digest, **values))


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(paths: Sequence[Path | None], side: int) -> list[str | None]:
    """As data URIs. None for a photo that is not at hand or cannot be read."""
    loaded = read_ahead(filter(None, paths), lambda path: load_small(path, side))
    pictures: list[str | None] = []
    for path in tqdm(paths, "thumbnails", unit="photo", delay=5):
        if not path or isinstance(pixels := next(loaded), InputError):
            pictures.append(None)
            continue
        picture, encoded = Image.fromarray(pixels), io.BytesIO()
        picture.save(encoded, "JPEG", quality=75, optimize=True)
        pictures.append(data_uri("jpeg", encoded.getvalue()))
    return pictures
