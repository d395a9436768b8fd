import pytest

from captioner.data.vocabulary import Vocabulary
from captioner.data.words import split_words
from ciic.grounded.spelling import Spelling

WRITTEN = 2 * [
    "A man's BMW in New York.",
    "A new T-shirt is red, white and blue .",
    "The new car has a new door.",
    "A DOG IN A CAR",
    "A Dog In A Car",
    "Dogs see a dog",
]


@pytest.mark.parametrize(
    ("caption", "text"),
    [
        ("a new bmw in new york", "A new BMW in New York."),
        ("bmw has a mans t shirt", "BMW has a man's T-shirt."),
        ("the dog is red white and blue", "The dog is red, white and blue."),
        ("see dogs in a car", "See dogs in a car."),
        ("", ""),
    ],
)
def test_words_are_written_as_people_wrote_them(caption, text):
    vocabulary = Vocabulary.build((" ".join(split_words(each)) for each in WRITTEN), 1)
    assert Spelling.learn(WRITTEN, vocabulary).write(caption) == text
