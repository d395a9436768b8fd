import pytest

from captioner.metrics import evaluate
from ciic.diagnostics.repetition import repeats


@pytest.mark.parametrize(
    "caption",
    [
        "a cat sitting on top of a cat",
        "a black cat laying next to the cat",
        "a dog runs after a dog",
        "a kitchen with a microwave microwave",
        "a man in a red shirt and red shirt",
        "a black and black dog",
        "a couple of cars next to a car",
        "a plate of food on a white plate",
        "a bunch of donuts in front of doughnuts",
        "a plate of pizza with a slice of pizza on it",
    ],
)
def test_needless(caption):
    assert repeats(caption.split())


@pytest.mark.parametrize(
    "caption",
    [
        "",
        "a black dog and a white dog",
        "a dog chases another dog",
        "a dog next to another dog",
        "a black and white dog and a black and tan cat",
        "a tennis player playing tennis on a tennis court",
        "two buses side by side in front of a building",
    ],
)
def test_needed(caption):
    assert not repeats(caption.split())


def test_the_references_rate_stands_beside_ours():
    results = {"1": "A cat on a cat.", "2": "a dog"}
    found = evaluate(
        results, {"1": ["a cat", "a bed and a bed", "cats"], "2": ["a dog"]}
    ).diagnostics
    assert (found["Repetition"], found["ReferenceRepetition"]) == (50, 25)
