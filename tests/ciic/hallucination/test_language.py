"""What captions claim, and taking claims out of them, with the real parser."""

import pytest

from ciic.hallucination.language.claims import PEOPLE, Reader
from ciic.hallucination.language.pruning import changed, prune
from tests.encoders import require_parser


@pytest.fixture(scope="module")
def read():
    require_parser()
    return lambda caption, *lists: next(Reader(*lists)([caption]))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two Men and a boy play guitars.\n\nA lamp is on.", "person, guitar, lamp"),
        ("A man can watch a hot dog in a frying pan.", "person, hot dog, frying pan"),
        ("There is no piano or dog here.", ""),
        ("A girl looks towards the camera.", "person"),
        ("A girl holds a camera.", "person, camera"),
        ("The dog has a thick coat.", "dog"),
        ("A bird's-eye view of a giraffe-free plain.", ""),
        ("A yellow brick house stands there.", "house"),
        ("The pizza has mushrooms and olives on it.", "pizza, mushroom, olive"),
        ("A man in a yellow jacket and a cowboy hat.", "person, jacket, cowboy hat"),
    ],
)
def test_the_objects_of_a_caption(read, caption, expected):
    assert ", ".join(each.name.removesuffix("s") for each in read(caption).objects) == expected


def test_colours_counts_and_what_is_not_checked(read):
    found = read("Three dogs chase a red and white bus in a storm. The bench is green.")
    assert [claim[:3] for claim in found.claims] == [
        ("count", 3, "dog"),
        ("colour", "red", "bus"),
        ("colour", "white", "bus"),
        ("colour", "green", "bench"),
    ]
    assert found.unchecked == ["storm"]
    assert not read("A black and white photo shows a white person and at least two cars.").claims


def test_users_add_nouns_and_ignore_some(read):
    found = read(
        "A pine marten sits under two red lamps and a puppy.", ["Pine marten"], ["lamp", "dog"]
    )
    assert ([each.name for each in found.objects], found.claims) == (["pine marten"], [])


@pytest.mark.parametrize(
    ("caption", "false", "expected"),
    [
        (
            "The table holds a cup, a fork, and an apple.",
            "fork",
            "The table holds a cup and an apple.",
        ),
        (
            "The table holds a cup, a fork, and an apple.",
            "apple",
            "The table holds a cup and a fork.",
        ),
        ("A cup and a bowl are on the table.", "cup", "A bowl is on the table."),
        ("She holds a fork and knife.", "fork", "She holds a knife."),
        ("A boy stands on the beach with a kite.", "kite", "A boy stands on the beach."),
        ("A man holds a red umbrella.", "red", "A man holds an umbrella."),
        ("A man drives a red and white bus.", "red", "A man drives a white bus."),
        ("Three dogs play in the snow.", "Three", "Dogs play in the snow."),
        ("A dog is running, and a cat sleeps on a sofa.", "dog", "A cat sleeps on a sofa."),
        ("The room is tidy, and a clock hangs on the wall.", "clock", "The room is tidy."),
        (
            "A dog runs. There is a car. It is old.\n\nThe sun shines.",
            "car",
            "A dog runs.\n\nThe sun shines.",
        ),
        (
            "There are boats on the water and people walking by.",
            "people",
            "There are boats on the water.",
        ),
        ("Objects:\n- A dog\n- A cat\n- A sofa", "cat", "Objects:\n- A dog\n- A sofa"),
        ("A cat sleeps.", "cat", ""),
        (
            "It is a room with a bed and other furniture.",
            "bed",
            "It is a room with other furniture.",
        ),
        (
            "The scene takes place in a room with a few books scattered around, some near the cat "
            "and others on a surface in the background.",
            "books",
            "",
        ),
        (
            "She sits in a large construction vehicle, likely a crane or excavator.",
            "crane",
            "She sits in a large construction vehicle, likely an excavator.",
        ),
        (
            "The scene shows two women standing together, both holding a knife.",
            "knife",
            "The scene shows two women standing together.",
        ),
        ("Is the dog sitting on a chair?", "chair", ""),
        ("The view is a mix of trees and sky.", "trees", ""),
        ("A little girl is holding a kite.", "girl", "A person is holding a kite."),
        ("A man and a child are on the beach.", "child", "A man is on the beach."),
    ],
)
def test_the_least_is_removed(read, caption, false, expected):
    found = read(caption)
    doubts = [each._asdict() for each in found.objects if each.words == false not in PEOPLE]
    doubts += [c._asdict() | {"spans": [c.span]} for c in found.claims if c.words.startswith(false)]
    changes = prune(found.doc, [doubt | {"probability": 0.1} for doubt in doubts])
    assert changed(caption, changes) == expected
