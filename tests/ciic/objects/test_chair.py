import pytest

from captioner.errors import InputError
from captioner.metrics import evaluate
from ciic.objects.chair import Chair

# In the authors' layout, with its stray space and capital.
LIST = """person, man, woman, baby, passenger, adult
bus
motorcycle,  motor bike, motor cycle
cake,  cheesecake
cell phone, phone, iPhone
tie
orange
cat
dog, doggy, puppy
hot dog
toilet
bowl
chair, seat
laptop, computer
mouse
microwave
oven
bear
teddy bear
knife
wine glass
train
giraffe
apple
"""
CLASSES = [line.split(",")[0] for line in LIST.splitlines()]


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text(LIST)
    return tmp_path / "words.txt"


def named(chair, caption):
    return ", ".join(mention.name for mention in chair.rules.mentions(caption))


@pytest.mark.parametrize(
    ("caption", "original", "corrected"),
    [
        ("a bus", "", "bus"),
        ("a passenger bus", "person", "bus"),
        ("a motor bike", "", "motorcycle"),
        ("a cheesecake", "", "cake"),
        ("an iPhone", "", "cell phone"),
        ("ties", "", "tie"),
        ("an orange cat", "orange, cat", "cat"),
        ("a toilet bowl", "toilet, bowl", "toilet"),
        ("a computer mouse", "laptop, mouse", "mouse"),
        ("a microwave oven", "microwave, oven", "microwave"),
        ("a stuffed bear", "bear", "teddy bear"),
        ("two hot-dogs", "", "hot dog"),
        ("doggies", "", "dog"),
        ("an adult and a baby giraffe", "person, giraffe", "giraffe"),
        ("the cat is orange and white", "cat, orange", "cat"),
        ("a bus stop", "", ""),
        ("a train station", "train", ""),
        *(
            (caption, both, both)
            for caption, both in {
                "Two buses, three WOMEN and the dog's knives.": "bus, person, dog, knife",
                "A cat. A dog. (Mice!)": "cat, dog, mouse",
                "hot dogs and puppies": "hot dog, dog",
                "a baby and a dog": "person, dog",
                "a baby bear on train tracks": "bear",
                "a wine glass and two wine glasses": "wine glass, wine glass",
                "the seat of a toilet": "toilet",
                "a microwave, oven and bowl": "microwave, oven, bowl",
                "an orange on a cake": "orange, cake",
                "an apple and an orange": "apple, orange",
                "orange slices and oranges": "orange, orange",
            }.items()
        ),
    ],
)
def test_rules(words, caption, original, corrected):
    assert named(Chair({}, CLASSES, "original", words), caption) == original
    assert named(Chair({}, CLASSES), caption) == corrected
    assert named(Chair({}, CLASSES, "corrected", words), caption) == corrected


def test_scores_against_a_count_by_hand():
    objects = {"1": ["dog", "dog", "bowl"], "2": [], "3": ["cat"]}
    references = {"1": ["a man and a dog"], "2": ["a street"], "3": ["a cat"]}
    results = {"1": "a woman, a cat, a dog and a cat", "2": "a road", "3": "a cat on a bus"}
    evaluation = evaluate(results, references, ["chair"], chair=Chair(objects, CLASSES))
    assert evaluation.scores == pytest.approx({"CHAIRs": 200 / 3, "CHAIRi": 50, "ObjectRecall": 75})
    assert evaluation.summary()["hallucinated"] == [
        {"object": "cat", "hallucinated": 2, "mentioned": 3},
        {"object": "bus", "hallucinated": 1, "mentioned": 1},
    ]


def test_no_object_in_any_caption_is_a_defined_result():
    chair = Chair({"1": ["dog"], "2": []}, CLASSES)
    summary = evaluate({"1": "", "2": "fog"}, {"1": ["a"], "2": ["b"]}, chair=chair).summary()
    assert [summary["scores"][name] for name in ("CHAIRs", "CHAIRi", "ObjectRecall")] == [0, 0, 0]
    assert summary["intervals"]["CHAIRi"] == (0, 0)
    assert summary["diagnostics"]["Length"] == 0.5


def test_own_classes_serve_by_their_names():
    chair = Chair({}, ["Pine_Marten", "wolf", "puppy", "dog", "glass", "собака"])
    caption = "Pine martens, wolves, a puppy, a poodle, a hot dog, a cat, a wine glass, собака"
    assert named(chair, caption) == "pine marten, wolf, puppy, dog, glass, собака"
    assert chair.rules.class_of("Pine_Marten") == "pine marten"


@pytest.mark.parametrize(
    "text", ["Wolf, Grey Dog\r\n\r\n", '"wolf";"grey dog";;', "wolf\tgrey-dog"]
)
def test_own_word_list(tmp_path, text, caplog):
    (tmp_path / "own.csv").write_text(text, "utf-16")
    chair = Chair({}, ["wolf", "fox"], synonyms=tmp_path / "own.csv")
    assert named(chair, "grey dogs and foxes") == "wolf, fox"
    assert "lacks the classes fox" in caplog.text


@pytest.mark.parametrize(
    ("rules", "text", "message"),
    [
        ("corrected", "dog, pup\nseal, pup", "line 2: 'pup' already stands for 'dog'"),
        ("corrected", "\n", "no words"),
        ("original", "cat\ndog,puppy", "line 2: the original rules need a comma and one space"),
    ],
)
def test_bad_word_lists(words, rules, text, message):
    words.write_text(text)
    with pytest.raises(InputError, match=f"words.txt.*{message}"):
        Chair({}, [], rules, words)


def test_the_original_rules_look_for_the_downloaded_list(cache):
    with pytest.raises(InputError, match="ciic download chair"):
        Chair({}, CLASSES, "original")
    (cache / "chair").mkdir(parents=True)
    (cache / "chair/synonyms.txt").write_text(LIST)
    assert named(Chair({}, CLASSES, "original"), "a puppy") == "dog"


def test_the_signature_tells_rules_lists_and_objects_apart(words):
    chairs = [
        Chair({"1": ["dog"]}, CLASSES),
        Chair({"1": ["cat"]}, CLASSES),
        Chair({"1": ["dog"]}, CLASSES, "corrected", words),
        Chair({"1": ["dog"]}, CLASSES, "original", words),
    ]
    assert len({evaluate({"1": "a"}, {"1": ["b"]}, chair=c).signature for c in chairs}) == 4


def test_a_header_in_a_word_list_is_pointed_out(words, caplog):
    words.write_text("class, synonyms\ndog, cafe\u0301 hound")
    assert named(Chair({}, ["dog"], synonyms=words), "a café hound") == "dog"
    assert "lack the CHAIR word list's classes class" in caplog.text
