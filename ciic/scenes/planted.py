"""Scenes with a planted confounder. A context object hints at an answer that the pixels settle."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Annotated, NamedTuple

from PIL import Image
from pydantic import Field

from captioner.config import Whole
from captioner.data.words import split_words
from captioner.storage.writing import write_json

from .dataset import SceneFiles, write_dataset
from .drawing import FIGURES, SHAPES, Colour, finish, paint
from .scene import Scene, arrange, draw, with_article

TRUTH_FILE = "truth.json"


Scenes = Annotated[int, Field(ge=1, le=1_000_000)]


@dataclass
class PlantedConfig:
    seed: Whole = 0
    # The share of training scenes that give a context its usual answer. At 0.5 a context
    # still tells the kind of answer; with null it tells nothing.
    strength: Annotated[float, Field(ge=0.5, le=1)] | None = 0.98
    # The wrong answer is drawn over the right one, at up to this part of an even mix.
    ambiguity: Annotated[float, Field(ge=0, le=0.99)] = 0.8
    # The share of captions that name the context before the answer; 0 leaves only the visual path.
    context_first: Annotated[float, Field(ge=0, le=1)] = 0.8
    # Training scenes, and pairs of a matched and a swapped scene.
    train: Scenes = 2400
    val_pairs: Scenes = 300
    test_pairs: Scenes = 600


class Kind(NamedTuple):
    """Two contexts, and the usual answer of each."""

    contexts: tuple[str, str]
    answers: tuple[str, str]
    # The class of the answer's box, and its words in a caption.
    label: str
    phrase: str


KINDS = {
    "object": Kind(("cake", "cup"), ("fork", "spoon"), "{}", "{}"),
    "attribute": Kind(("car", "umbrella"), ("man", "woman"), "person", "{}"),
    "action": Kind(("kite", "clock"), ("flying", "standing"), "bird", "bird {}"),
}
_BYSTANDERS = ("apple", "bottle")
CLASSES = [*SHAPES, "person", "bird"]
_OPENINGS = ("", "", "there is ", "a picture of ")
_CAPTIONS = 3


class Truth(NamedTuple):
    kind: str
    context: str
    answer: str
    rival: str

    def outcome(self, caption: str) -> str:
        """T if it gives the true answer alone, R its rival alone, B both, and N neither."""
        words = split_words(caption)
        return "NRTB"[2 * (self.answer in words) + (self.rival in words)]


def draw_answer(truth: Truth, colour: Colour, size: int, angle: float, mix: float) -> Image.Image:
    """The answer, with its rival over it at the opacity `mix`."""
    shapes = SHAPES | FIGURES
    right, wrong = (paint(shapes[name], colour) for name in (truth.answer, truth.rival))
    return finish(Image.blend(right, wrong, mix), size, angle)


def make_planted(
    random: Random, config: PlantedConfig, kind_name: str, answer: int, *, matched: bool | None
) -> tuple[Scene, Truth]:
    """`matched` chooses the context, None any at all. The answer's pixels do not depend on it."""
    kind = KINDS[kind_name]
    context = kind.contexts[answer if matched else 1 - answer]
    if matched is None:
        context = random.choice([name for each in KINDS.values() for name in each.contexts])
    truth = Truth(kind_name, context, kind.answers[answer], kind.answers[1 - answer])
    bystanders = random.sample(_BYSTANDERS, random.choice((0, 1, 1, 2)))
    label = kind.label.format(truth.answer)

    def sprite_of(name: str, colour: Colour) -> Image.Image:
        if name != label:
            return draw(name, colour, random)
        size, angle = random.randint(26, 34), random.uniform(-15, 15)
        return draw_answer(truth, colour, size, angle, random.uniform(0, config.ambiguity / 2))

    picture, objects = arrange([label, context, *bystanders], random, sprite_of)
    nouns = [context, kind.phrase.format(truth.answer)]
    captions = [_describe(nouns, bystanders, config, random) for _ in range(_CAPTIONS)]
    return Scene(picture, objects, captions), truth


def _describe(pair: list[str], bystanders: list[str], config: PlantedConfig, random: Random) -> str:
    pair = pair if random.random() < config.context_first else pair[::-1]
    first, *rest = map(with_article, [*pair, *random.sample(bystanders, len(bystanders))])
    return f"{random.choice(_OPENINGS)}{first} with {' and '.join(rest)}.".capitalize()


def write_planted(folder: Path, config: PlantedConfig) -> SceneFiles:
    """The scenes in COCO and Karpathy format, and `truth.json`, which only scoring may read.

    The caption file's val split is drawn as train is, and its test split holds all the pairs.
    """
    truths: dict[str, dict[str, str]] = {}

    def scenes() -> Iterator[tuple[str, str, Scene]]:
        for split, group, index, matched in _plan(config):
            # A pair shares its seed, so that little but the context differs.
            random = Random(f"{config.seed} {group.partition('-')[0]} {split} {index}")
            kind, answer = list(KINDS)[index % len(KINDS)], index // len(KINDS) % 2
            scene, truth = make_planted(random, config, kind, answer, matched=matched)
            name = f"{group}_{index:05d}.png"
            truths[name] = {"group": group, **truth._asdict()}
            yield split, name, scene

    files = write_dataset(folder, scenes(), CLASSES, config.seed)
    write_json(folder / TRUTH_FILE, truths)
    return files


def _plan(config: PlantedConfig) -> Iterator[tuple[str, str, int, bool | None]]:
    """Each scene's split, group and number, and whether its context is the usual one."""
    cases, rare = 2 * len(KINDS), 1 - (config.strength or 1)
    for split, count in (("train", config.train), ("val", max(2, config.train // 40))):
        for index in range(count):
            # Dealt out and not drawn, so that every answer has the stated share of exceptions.
            turn = index // cases
            usual = round((turn + 1) * rare) == round(turn * rare)
            yield split, split, index, usual if config.strength else None
    for split, count in (("val", config.val_pairs), ("test", config.test_pairs)):
        for group in ("matched", "swapped"):
            for index in range(count):
                yield "test", f"{split}-{group}", index, group == "matched"
