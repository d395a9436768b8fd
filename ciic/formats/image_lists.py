"""The list of images that `--trained-on` names."""

from pathlib import Path

from captioner.data.fields import field, id_field
from captioner.errors import InputError
from captioner.storage.reading import read_text

from ..storage.text_files import json_records


def read_image_names(path: Path) -> list[str]:
    """The images of a COCO file, or of a text file with a name or id first on each line."""
    text = read_text(path)
    if text.lstrip().startswith("{"):
        where, data = json_records(text, path)[0]
        names = [
            id_field(entry, "file_name" if "file_name" in entry else "id", f"{where}, images[{n}]")
            for n, entry in enumerate(field(data, "images", list, where))
            if isinstance(entry, dict)
        ]
    else:
        names = [line.split()[0] for line in text.splitlines() if line.strip()]
    if not names:
        raise InputError(f"{path}: lists no images. Give a COCO file, or one name or id a line.")
    return names
