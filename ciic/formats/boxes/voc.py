"""Boxes in Pascal VOC's form: an XML file for each photo."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from captioner.errors import InputError

from .images import Box, BoxedImage, BoxFile


def read_voc(files: Sequence[Path], root: Path, boxes: bool) -> BoxFile:
    parsed = [(file, _parse(file)) for file in files]
    classes = sorted({_name(o, file) for file, tree in parsed for o in tree.findall("object")})
    labels, images = {name: k for k, name in enumerate(classes)}, []
    for file, tree in parsed:
        # The XML file's own name counts: <filename> goes stale when both files are renamed.
        *folders, stem = file.relative_to(root).with_suffix("").parts
        name = "/".join([*(part for part in folders if part.lower() != "annotations"), stem])
        width, height = _numbers(tree, "size", "width height", file) if boxes else (0, 0)
        if boxes and min(width, height) < 1:
            raise InputError(f"{file}: {width:g} x {height:g} is not a photo's size. Correct it.")
        found = [
            Box(_box(thing, file) if boxes else (), labels[_name(thing, file)], _is_hard(thing))
            for thing in tree.findall("object")
        ]
        size = int(width), int(height)
        images.append(BoxedImage(f"{name}.xml", name, size, found, str(file)))
    return BoxFile(classes, images)


def _parse(file: Path) -> Element:
    try:
        tree: Element = ElementTree.parse(file).getroot()
    except (LookupError, OSError, ParseError, ValueError) as error:
        raise InputError(f"{file}: not valid XML ({error}). Export it again.") from error
    if tree.tag != "annotation":
        raise InputError(f"{file}: not Pascal VOC, which starts with <annotation>. Move it away.")
    return tree


def _name(thing: Element, file: Path) -> str:
    if not (name := (thing.findtext("name") or "").strip()):
        raise InputError(f"{file}: an <object> has no <name>. Add its class.")
    return name


def _is_hard(thing: Element) -> bool:
    """Like a crowd in COCO, such a box is neither a hit nor a miss."""
    return (thing.findtext("difficult") or "").strip().lower() in ("1", "true")


def _numbers(node: Element, parent: str, tags: str, file: Path) -> list[float]:
    try:
        values = [float(node.findtext(f"{parent}/{tag}") or "") for tag in tags.split()]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise InputError(f"{file}: <{parent}> needs a number in each of {tags}. Correct it.")
    return values


def _box(thing: Element, file: Path) -> tuple[float, ...]:
    left, top, right, bottom = _numbers(thing, "bndbox", "xmin ymin xmax ymax", file)
    if right < left or bottom < top:
        raise InputError(f"{file}: a box ends before it starts. Is xmax or ymax a length?")
    # VOC counts pixels from 1.
    left, top = max(0, left - 1), max(0, top - 1)
    return left, top, right - left, bottom - top
