"""Boxes in YOLO's form: a text file for each photo, and a list of the classes."""

import re
from pathlib import Path

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError
from captioner.storage.reading import read_text, read_yaml

from ..captions.folders import walk_files
from .images import RELATIVE, Box, BoxedImage, BoxFile

_LISTS = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names", "*.y*ml", "*.names")
_LABEL = re.compile(r"\s*\d+(\.0*)?([ \t]+[\d.eE+-]+){4}")
_OTHER_TEXT = ("classes", "readme", "license", "train", "val", "valid", "test")


def find_class_list(folder: Path) -> Path | None:
    """In the folder or, if that is labels/ or lies in one, in the data set's root."""
    above = [p.parent for p in (folder.resolve(), folder.resolve().parent) if p.name == "labels"]
    for place in (folder, folder / "labels", *above, *(p.parent for p in above)):
        for pattern in _LISTS:
            if len(found := list(place.glob(pattern))) == 1:
                return found[0]
    return None


def read_yolo(folder: Path, class_list: Path) -> BoxFile:
    classes, files = _classes(class_list), list(walk_files(folder))
    texts = [file for file in files if file.suffix.lower() == ".txt" and file.is_file()]
    # Beside a folder of labels, other text files are captions or lists.
    labels = [file for file in texts if "labels" in file.relative_to(folder).parts] or texts
    settings = read_yaml(class_list) if class_list.suffix in (".yaml", ".yml") else {}
    # None until a line shows whether the points after a box are a pose's.
    images, is_pose = {}, True if "kpt_shape" in settings else None
    for file in labels:
        text = read_text(file)
        # A photo may be called test.jpg, so what the file holds counts too.
        if file.name.lower().partition(".")[0] not in _OTHER_TEXT or _LABEL.match(text):
            boxes = []
            for number, line in enumerate(text.split("\n"), 1):
                if words := line.split()[: 5 if is_pose else None]:
                    boxes.append(_box(words, classes, f"{file}, line {number}"))
                    if is_pose is None and not _may_be_pose(list(map(float, words[1:]))):
                        is_pose = False
            name = _name(file, folder)
            images[name] = BoxedImage(f"{name}.txt", name, RELATIVE, boxes, str(file))
    if not images:
        raise InputError(f"{folder}: holds no .txt files of boxes. Give the data set's folder.")
    if is_pose is None and any(image.boxes for image in images.values()):
        raise InputError(
            f"{folder}: these look like pose labels, a box and then points inside it. Give a "
            "data.yaml with kpt_shape."
        )
    # In YOLO's form, a photo without objects needs no file.
    for file in (file for file in files if file.suffix.lower() in PHOTO_SUFFIXES):
        name = _name(file, folder)
        images.setdefault(name, BoxedImage(f"{name}.txt", name, RELATIVE, [], str(folder)))
    return BoxFile(classes, list(images.values()))


def _name(file: Path, folder: Path) -> str:
    *folders, stem = file.relative_to(folder).with_suffix("").parts
    return "/".join([*(part for part in folders if part not in ("images", "labels")), stem])


def _classes(path: Path) -> list[str]:
    if path.suffix not in (".yaml", ".yml"):
        return [line.strip() for line in read_text(path).rstrip().split("\n")]
    content = read_yaml(path)
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict) and set(map(str, names)) == set(map(str, range(len(names)))):
        names = [names[key] for key in sorted(names, key=int)]
    if not isinstance(names, list) or not all(type(name) in (str, int) for name in names):
        raise InputError(
            f"{path}: 'names' must list the classes, numbered from 0. Quote a name such as 'no'."
        )
    return list(map(str, names))


def _may_be_pose(values: list[float]) -> bool:
    """Eight numbers are a turned box. A point that is not seen is at 0, 0."""
    x, y, width, height, *rest = values
    points = zip(rest[::2], rest[1::2], strict=False)
    fits = min(x, 1 - x) >= width / 2 - 0.01 and min(y, 1 - y) >= height / 2 - 0.01
    return (
        len(rest) > 4
        and fits
        and all(
            a == b == 0 or (abs(a - x) <= width / 2 + 0.02 and abs(b - y) <= height / 2 + 0.02)
            for a, b in points
        )
    )


def _box(words: list[str], classes: list[str], where: str) -> Box:
    try:
        label, *values = map(float, words)
    except ValueError:
        label, values = 0, []
    if len(values) < 4 or (len(values) > 5 and len(values) % 2):
        raise InputError(
            f"{where}: expected `class x y width height`, found {' '.join(words)!r:.60}. "
            "Pose labels need kpt_shape in data.yaml."
        )
    if not (0 <= label < len(classes) and label == int(label)):
        raise InputError(f"{where}: no class {label:g} among the {len(classes)} listed, from 0.")
    if not all(-0.05 <= value <= 1.05 for value in values):
        raise InputError(f"{where}: YOLO's numbers are parts of the photo's sides, from 0 to 1.")
    if len(values) <= 5:
        # A fifth is a detector's confidence.
        x, y, width, height = values[:4]
        return Box((x - width / 2, y - height / 2, width, height), int(label), False)
    xs, ys = values[::2], values[1::2]
    return Box((min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)), int(label), False)
