"""One scene: its objects, its picture and its captions."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from PIL import Image

from .drawing import COLOURS, SHAPES, Colour, finish, paint

SIDE = 128
# The planted co-occurrence: each context object brings one utensil, usually the first.
PARTNERS = {"cake": ("fork", "spoon"), "cup": ("spoon", "fork")}
USUAL_SHARE = 0.9

_LONE = [name for name in SHAPES if name not in PARTNERS and name not in PARTNERS["cake"]]
_OPENINGS = ("", "", "there is ", "a picture of ", "a drawing of ", "a scene with ")
_LINKS = ("with", "with", "and")


@dataclass(frozen=True)
class SceneObject:
    name: str
    colour: str
    # x, y, width, height
    box: tuple[int, int, int, int]


@dataclass(frozen=True)
class Scene:
    picture: Image.Image
    objects: list[SceneObject]
    captions: list[str]


Drawer = Callable[[str, Colour], Image.Image]
Placed = tuple[Image.Image, list[SceneObject]]


def make_scene(random: Random) -> Scene:
    count = random.randint(2, 4)
    names = []
    if random.random() < 0.6:
        context = random.choice(list(PARTNERS))
        names = [context, PARTNERS[context][random.random() >= USUAL_SHARE]]
    names += random.sample(_LONE, count - len(names))
    picture, objects = arrange(names, random, lambda name, rgb: draw(name, rgb, random))
    return Scene(picture, objects, [_describe(objects, random) for _ in range(5)])


def draw(name: str, colour: Colour, random: Random) -> Image.Image:
    return finish(paint(SHAPES[name], colour), random.randint(32, 52), random.uniform(-15, 15))


def arrange(names: list[str], random: Random, sprite_of: Drawer) -> Placed:
    """Draw the objects without overlap."""
    while (placed := _place(names, random, sprite_of)) is None:
        pass
    return placed


def _place(names: list[str], random: Random, sprite_of: Drawer) -> Placed | None:
    picture = Image.new("RGB", (SIDE, SIDE), tuple(random.randint(205, 240) for _ in range(3)))
    objects: list[SceneObject] = []
    for name in names:
        colour = random.choice(list(COLOURS))
        r, g, b = (min(255, max(0, value + random.randint(-14, 14))) for value in COLOURS[colour])
        sprite = sprite_of(name, (r, g, b))
        width, height = sprite.size
        for _ in range(50):
            x, y = random.randint(0, SIDE - width), random.randint(0, SIDE - height)
            boxes = (other.box for other in objects)
            if all(
                x > a + w or a > x + width or y > b + h or b > y + height for a, b, w, h in boxes
            ):
                break
        else:
            return None
        picture.paste(sprite, (x, y), sprite)
        objects.append(SceneObject(name, colour, (x, y, width, height)))
    return picture, objects


def with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _describe(objects: list[SceneObject], random: Random) -> str:
    """A true caption. As people's do, captions differ in order, detail and what they leave out."""
    named = random.sample(objects, len(objects) - (len(objects) > 2 and random.random() < 0.2))
    with_colours = random.random() < 0.6
    nouns = [f"{thing.colour} {thing.name}" if with_colours else thing.name for thing in named]
    first, *rest = map(with_article, nouns)
    others = " and ".join(filter(None, (", ".join(rest[:-1]), rest[-1])))
    link = f" {random.choice(_LINKS)} " if len(rest) == 1 else random.choice((" with ", ", "))
    return f"{random.choice(_OPENINGS)}{first}{link}{others}.".capitalize()
