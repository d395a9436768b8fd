"""What captions claim, and taking claims out of them, with the real parser."""

import pytest

from ciic.cleaning.claims.cutting import changes_for
from ciic.cleaning.claims.reading import PEOPLE, Reader
from ciic.cleaning.claims.segments import changed
from tests.encoders import require_parser


@pytest.fixture(scope="module")
def read():
    require_parser()
    return lambda caption, *lists: next(Reader(*lists)([caption]))


def of_kind(reading, *kinds):
    return [claim for claim in reading.claims if claim.kind in kinds]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Its wall is patterned like a honeycomb, and may hold bees.", "wall"),
        ("A SpaceX Falcon 9 rocket lifts off.", "rocket"),
        ('A sign reads "Beware of the dog. No cats."', "sign"),
        ("A cat sleeps. Shot on a phone with a wide lens.", "cat"),
        ('A mirror with the words "closer than it seems" reflects a horse.', "mirror, word, horse"),
        ("A narwhal swims in a fjord.", "narwhal, fjord"),
        ("A TV AND A DOG", "tv, dog"),
        ("no_humans, 1girl, teddy_bear, (cup:1.2)", "person, teddy bear, cup"),
        ("Two Men and a boy play guitars.\n\nA lamp is on.", "person, guitar, lamp"),
        ("A man can watch a hot dog in a frying pan.", "person, hot dog, frying pan"),
        ("There is no piano or dog here.", ""),
        ("A girl looks towards the camera.", "person"),
        ("A girl holds a camera.", "person, camera"),
        ("The dog has a thick coat.", "dog"),
        ("A bird's-eye view of a giraffe-free plain.", "plain"),
        ("A yellow brick house stands there.", "house"),
        ("The pizza has mushrooms and olives on it.", "pizza, mushroom, olive"),
        ("A man in a yellow jacket and a cowboy hat.", "person, jacket, cowboy hat"),
        ("A cat sleeps. It was likely taken with a DSLR camera or a smartphone.", "cat"),
        ("A cat sleeps, probably shot with a phone, a tablet, or a drone.", "cat"),
        ("A dove grey hat lies on a peacock blue sofa.", "hat, couch"),
        ("A robin's egg blue door is in a wall that is painted salmon.", "door, wall"),
        ("The dog is fawn and white.", "dog"),
        ("A fawn and a salmon lie by a camel.", "fawn, salmon, camel"),
    ],
)
def test_the_objects_of_a_caption(read, caption, expected):
    assert (
        ", ".join(each.name.removesuffix("s") for each in of_kind(read(caption), "object"))
        == expected
    )


def test_what_is_said_of_objects(read):
    found = read("Three dogs chase a red and white bus in a wild storm. The bench is green.")
    assert [(c.kind, c.value, c.name) for c in of_kind(found, "count", "colour", "attribute")] == [
        ("count", "three", "dog"),
        ("colour", "red", "bus"),
        ("colour", "white", "bus"),
        ("attribute", "wild", "storm"),
        ("colour", "green", "bench"),
    ]
    found = read("A black and white photo shows a white person and at least two cars.")
    assert not of_kind(found, "count", "colour")
    assert not of_kind(read("A three person team rides a two wheeled bike."), "count")
    assert not of_kind(read("Yellow lady's slipper orchids grow."), "person")
    assert not of_kind(read("A boy looks into a children's bookstore."), "person")[1:]


@pytest.mark.parametrize(
    ("caption", "counts"),
    [
        ("A man holds a Pixel 8 phone.", []),
        ("a playstation 4 controller on a couch", []),
        ("Two Xbox 360 controllers lie by Windows 10 laptops.", ["two"]),
        ("A field with 3 sheep and 2 dogs.", ["three", "two"]),
    ],
)
def test_a_number_in_a_name_is_no_count(read, caption, counts):
    assert [claim.value for claim in of_kind(read(caption), "count")] == counts


@pytest.mark.parametrize(
    ("caption", "problem"),
    [
        (" ... ", "empty"),
        ("\u4e00\u53ea\u72d7\u7ad9\u5728\u6c99\u6ee9\u4e0a\u3002", "not English"),
        ("Ein Hund und ein Pferd stehen neben einem roten Bus.", "not English"),
        ("Man sieht einen Hund.", "not English"),
        ("Un perro en la playa.", "not English"),
        ("I\u2019m sorry, but I can\u2019t help with describing this picture.", "refusal"),
        ("Error: 500 Server Error: Internal Server Error", "error text"),
        ("a dog" + " and a dog" * 8, "repeats"),
        ('A sign reads "Betreten der Baustelle verboten, Eltern haften".', None),
        ("Error message on a laptop's screen", None),
        ("pizza, bokeh, 1girl, solo", None),
        ("a cat", None),
        ("{'<CAPTION>': 'A piano stands in the room.'}", "structured data"),
        ('Here it is:\n```json\n{\n  "caption": "A piano."\n}\n```', "structured data"),
        ("['A piano stands in the room.', 'A cat sleeps.']", "structured data"),
        ('[{"box_2d": [1, 2, 3, 4], "label": "a piano"}]', "structured data"),
        ('A sign reads: "Stop". A cat [[000,030,999,640]] sleeps.', None),
        ("{best quality}, cat, (dog:1.2)", None),
    ],
)
def test_what_is_no_caption_has_a_problem_and_no_claims(read, caption, problem):
    assert ((found := read(caption)).problem, bool(found.claims)) == (problem, not problem)


def test_users_add_nouns_and_ignore_some(read):
    found = read(
        "A pine marten sits under two red lamps and a puppy.", ["Pine marten"], ["lamp", "dog"]
    )
    assert [each.name for each in found.claims] == ["pine marten", ""]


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
        (
            "A drawing of a green umbrella, a clock and a dog.",
            "dog",
            "A drawing of a green umbrella and a clock.",
        ),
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
            "She sits in a large construction vehicle, likely a crane or excavator.",
        ),
        (
            "The scene shows two women standing together, both holding a knife.",
            "knife",
            "The scene shows two women standing together.",
        ),
        (
            "A mug, a knife and a pizza lie on a table.",
            "pizza",
            "A mug and a knife lie on a table.",
        ),
        ("There is a cat, a laptop and a dog.", "dog", "There is a cat and a laptop."),
        ("I see a cup, a pen, a hat and a dog.", "pen", "I see a cup, a hat and a dog."),
        ("There is an apple and a pear. They are both ripe.", "pear", "There is an apple."),
        ("A man sits at a wooden table .", "wooden", "A man sits at a table ."),
        ("no humans, cat, dog, whiskers, indoors", "dog", "no humans, cat, whiskers, indoors"),
        ("no_humans, 1girl, cup, teddy_bear", "girl,teddy bear", "no_humans, cup"),
        ("ohwx, A dog runs. A cat sleeps.", "dog", "ohwx, A cat sleeps."),
        ("A **cat** and a **dog** sit on a *red sofa*.", "dog,red", "A **cat** sits on a *sofa*."),
        (
            "## Animals\n\n1. A cat sleeps.\n2. A dog runs.\n3. A cow eats.\n\n"
            "## Food\n\n- **Left:** A pizza.\n\n## Sky\nIt is clear.",
            "dog,pizza",
            "## Animals\n\n1. A cat sleeps.\n2. A cow eats.\n\n## Sky\nIt is clear.",
        ),
        (
            "A cat [[000,030,999,640]] and a dog [[600,200,990,600]] "
            "lie behind a laptop [[090,700,900,999]].",
            "dog",
            "A cat [[000,030,999,640]] lies behind a laptop [[090,700,900,999]].",
        ),
        (
            "<ref>A mug</ref><box>(3,9),(6,6)</box> next to"
            "<ref> a knife</ref><box>(5,5),(9,8)</box> and"
            "<ref> a pizza</ref><box>(1,1),(3,4)</box>",
            "pizza",
            "<ref>A mug</ref><box>(3,9),(6,6)</box> next to"
            "<ref> a knife</ref><box>(5,5),(9,8)</box>",
        ),
        (
            'A dog holds a sign that reads "Walk me".',
            "dog",
            'A dog holds a sign that reads "Walk me".',
        ),
        ("Is the dog sitting on a chair?", "chair", ""),
        ("The view is a mix of trees and sky.", "trees", ""),
        ("A little girl is holding a kite.", "girl", "A person is holding a kite."),
        ("A man and a child are on the beach.", "child", "A man is on the beach."),
    ],
)
def test_the_least_is_removed(read, caption, false, expected):
    assert without(read(caption), false) == expected


@pytest.mark.parametrize(
    ("caption", "false", "expected"),
    [
        ("On the door is a sign.", "door", ""),
        ("In front of the house stand two trees.", "house", ""),
        (
            "A cup, a spoon and a banana lie on a table.",
            "banana",
            "A cup and a spoon lie on a table.",
        ),
        (
            "A cup, a spoon and a banana lie on a table.",
            "cup",
            "A spoon and a banana lie on a table.",
        ),
        ("Two red cars are parked on a street.", "Two,red", ""),
        ("The two red cars are parked.", "two,red", "The cars are parked."),
        ("A cat sits on a sofa (next to a dog).", "dog", "A cat sits on a sofa."),
        ("A man and his dog watch a stormy sea.", "man", ""),
        ("Three boys in green shirts and khaki pants are at the top of a slide.", "shirts", ""),
        ("In total, there are four cats.", "four", ""),
        ("There is a cup and two forks.", "cup", ""),
        ("The beach has a row of boats, their masts high.", "boats", ""),
        ("He holds a racket in one hand and a ball in the other.", "hand", ""),
        ("It shows two objects: a meter and a handbag.", "handbag", ""),
        (
            "It shows a room with a television mounted on the wall.",
            "television",
            "",
        ),
        (
            "We see a woman in a field, wearing a yellow dress and standing next to an old car.",
            "car",
            "We see a woman in a field, wearing a yellow dress.",
        ),
        (
            "She holds a cup, and in her left hand, she holds a fork.",
            "hand",
            "She holds a cup, and she holds a fork.",
        ),
        ("There is a backpack on the floor, and a handbag can be seen.", "backpack,handbag", ""),
        ('"A dog runs. A cat sleeps."', "dog", '"A cat sleeps."'),
        ('A cat sleeps. A 12" pizza is hot.', "pizza", "A cat sleeps."),
        ("Dogs are walking, and there are cars.", "Dogs", "There are cars."),
        (
            "The image features a man sitting on a couch, holding a remote in his hand.",
            "couch",
            "The image features a man holding a remote in his hand.",
        ),
        ("(A dog runs. A cat sleeps.)", "cat", "(A dog runs.)"),
        ("**Left:** A dog runs. **Right:** A cat sleeps.", "dog", "**Right:** A cat sleeps."),
        ("**Left:** A dog runs. **Right:** A cat sleeps.", "cat", "**Left:** A dog runs."),
        ("- *Pets:* A dog runs.\n- *Sky:* It is clear.", "dog", "- *Sky:* It is clear."),
        (
            "These are the things that can be seen in this scene:\n\n- A dog\n\nThe sun shines.",
            "dog",
            "The sun shines.",
        ),
    ],
)
def test_what_is_left_is_whole(read, caption, false, expected):
    assert without(read(caption), false) == expected


def without(reading, false):
    claims = [
        claim
        for word in false.split(",")
        for claim in reading.claims
        if claim.kind != "sentence"
        and (claim.words == word if claim.kind == "object" else claim.words.startswith(word))
        and (claim.kind != "object" or word not in PEOPLE)
    ]
    doubts = [claim._asdict() | {"probability": 0.1} for claim in claims]
    return changed(reading.text, changes_for(reading, doubts))


def test_protected_words_claim_nothing_and_stay(read):
    found = read("A sks dog sits by a piano. A cat chases the sks dog.", [], [], ["sks dog"])
    assert without(found, "dog,piano,cat") == "A sks dog sits. A cat chases the sks dog."
