"""report.html: one self-contained page of scores, photos and captions."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from captioner.data.annotations import CaptionedImage
from captioner.errors import InputError
from captioner.files import write_text
from captioner.metrics import Evaluation

from .photos import load_ahead

# Photos are embedded, so the page shows no more than this many.
MOST_PHOTOS = 500
_THUMBNAIL = (320, 240)


def write_report(
    path: Path,
    metrics: Mapping[str, Any],
    images: Sequence[CaptionedImage],
    evaluation: Evaluation,
    photos: Mapping[str, Path],
) -> None:
    shown = images[:MOST_PHOTOS]
    cards, per_image = [], evaluation.per_image()
    for image, pixels in zip(shown, load_ahead(photos[i.id] for i in shown), strict=True):
        picture = None if isinstance(pixels, InputError) else _data_uri(Image.fromarray(pixels))
        card = {"image": image, "picture": picture, "caption": evaluation.captions[image.id]}
        check = evaluation.objects.get(image.id)
        absent = [mention.word for mention in check.hallucinated] if check else []
        cards.append({**card, "scores": per_image[image.id], "absent": absent})
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html")
    write_text(path, page.render(name=path.resolve().parent.name, metrics=metrics, cards=cards))


def _data_uri(picture: Image.Image) -> str:
    picture.thumbnail(_THUMBNAIL)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
