"""A model that knows its references by heart scores 100, and writes them as they were typed."""

import random

import pytest

import captioner
import ciic
from captioner.checkpoint import Checkpoint
from captioner.config import load_config
from captioner.data.caption_files import read_captions
from captioner.data.images import captioned, split_again
from captioner.data.vocabulary import Vocabulary
from captioner.metrics.tokenizer import tokenize
from captioner.training.text_settings import with_text_for
from captioner.training.trainer import train
from ciic.grounded.spelling import Spelling

PIECES = [
    "the",
    "a",
    "dog",
    "dog's",
    "don't",
    "l'homme",
    "d\u2019eau",
    "près",
    "Größe",
    "İstanbul",
    "ΟΔΟΣ",
    "Собака",
    "कुत्ता",
    "كلب",
    "ǅ",
    "2.5",
    "1,000",
    "3/4",
    "10:30",
    "-40",
    "+3",
    "ER+",
    "HER2-",
    "<50%",
    "5°C",
    "±2",
    "µm",
    "$5",
    "€3",
    "#1",
    "AT&T",
    "U.S.",
    "Dr.",
    "No.",
    "e.g.",
    "etc.",
    "Mass.",
    "J.",
    "C.",
    "The",
    "It",
    "x-ray",
    "T-Shirt",
    "iPhone",
    "pH",
    "and/or",
    "(left)",
    "[sic]",
    '"Stop"',
    "'em",
    "«oui»",
    "¿Qué?",
    "wow!",
    "end.",
    "wait...",
    ",",
    ";",
    ":",
    "-",
    "—",
    "&",
    ":D",
    "a_b",
    "50mm",
    "x2",
    "🐶",
    "www.a.com",
    "O'Neil",
    "cannot",
    "一只",
    "狗。",
]
REPORT = (
    "The heart is of normal size and the mediastinum has its usual outline. Both lungs are well "
    "inflated and clear of any focal opacity. No fluid lies in either pleural space."
)
TEXTS = [
    "L'homme boit de l'eau près d'un arbre.",
    "A 2.5 cm nodule, ER+ and HER2-, at -40 HU. No effusion. Stenosis is <50%.",
    "Der Hund von AT&T frisst, weil das Essen (3 kg) zu essen ist!",
    REPORT,
]


def by_heart(captions):
    """What a model writes that repeats them: each `caption`, and each `text`."""
    (image,) = split_again([captioned("1", "", "", captions)], "typed")
    vocabulary = Vocabulary.build(image.tokenized, 1, "typed")
    said = [vocabulary.decode(vocabulary.encode(each)) for each in image.tokenized]
    assert [" ".join(vocabulary.split(each)) for each in said] == list(image.tokenized)
    return said, list(map(Spelling.of_typed(captions).write, said))


@pytest.mark.parametrize(("start", "stop"), [("Some", "."), ("some", ""), ("Some", " .")])
def test_any_text_comes_back_and_scores_as_itself(start, stop):
    draw = random.Random(0)
    bodies = [" ".join(draw.choices(PIECES, k=draw.randint(1, 7))) for _ in range(1500)]
    assert all(tokenize(by_heart([each])[0][0]) == tokenize(each) for each in bodies)
    assert all(by_heart([each])[1] == [each] for each in bodies)
    captions = [f"{start} {body} there{stop}" for body in bodies]
    said, written = by_heart(captions)
    assert written == captions
    assert list(map(tokenize, said)) == list(map(tokenize, captions))


def test_plain_captions_get_the_papers_tokens():
    image = captioned("1", "", "", ["A dog runs.", "a dog runs", "A dog runs ."])
    assert split_again([image], "typed")[0].tokenized == image.tokenized


def test_a_rare_capital_counts_as_its_word_and_a_ban_covers_both():
    vocabulary = Vocabulary.build(["dog DOG", "Cat Cat cat cat"], 2, "typed")
    assert sorted(vocabulary.words) == ["Cat", "cat", "dog"]
    assert vocabulary.encode("DOG") == vocabulary.encode("dog")
    assert {vocabulary.decode(run) for run in vocabulary.ways_to_say("cat")} == {"Cat", "cat"}


@pytest.mark.parametrize("preset", ["paper", "released", "tiny", "small", "siglip"])
def test_only_the_papers_presets_and_a_files_own_tokens_keep_its_rules(preset, scenes):
    images = [captioned("1", "", "", [REPORT])]
    config = with_text_for(load_config(preset), images)
    found = config.data.splitting, config.data.max_words, config.decode.max_words
    assert found == (("paper", 16, 20) if preset in ("paper", "released") else ("typed", 33, 37))
    assert (
        with_text_for(load_config(preset), read_captions(scenes.karpathy)).data.splitting == "paper"
    )


def test_the_limits_pass_over_an_outlier_and_follow_each_other(caplog):
    images = [captioned("1", "", "", ["a b c d"] * 500 + ["a " * 400])]
    assert with_text_for(load_config("tiny"), images).data.max_words == 5
    assert with_text_for(load_config("tiny", ["data.max_words=60"]), images).decode.max_words == 64
    assert not caplog.text
    with_text_for(load_config("paper", ["data.max_words=60"]), images)
    assert "decode.max_words" in caplog.text


@pytest.mark.parametrize("text", TEXTS)
def test_a_trained_model_scores_100_and_writes_as_typed(text, scenes, tmp_path, cli):
    photos = sorted(scenes.images.iterdir())[:20]
    rows = "".join(f'{photo.name},"{text}"\n' for photo in photos)
    (tmp_path / "c.csv").write_text("file_name,caption\n" + rows)
    settings = ["xe.epochs=60", "xe.warmup_steps=2", "xe.validate_epochs=60", "scst.max_steps=1"]
    data = ["--captions", tmp_path / "c.csv", "--images", scenes.images, "--preset", "tiny"]
    done = cli("fit", *data, "--out", tmp_path / "run", *settings, "primary.grid=2", "--json")
    assert done.json["scores"]["BLEU-4"] == pytest.approx(100, abs=0.01)
    model = ciic.load(tmp_path / "run")
    assert model.describe(photos[0])["text"] == text
    found = model.attention(photos[0])
    assert "".join(found["words"]) == "".join(model.caption(photos[0]).split())
    assert len(found["words"]) == len(found["probabilities"])


def test_a_stored_model_keeps_its_splitting_and_its_limits(configure, scenes, tmp_path):
    rows = "".join(f"{i.id},{TEXTS[0]}\n" for i in read_captions(scenes.karpathy))
    (tmp_path / "c.csv").write_text("image_id,caption\n" + rows)
    data = f"data.captions={tmp_path / 'c.csv'}"
    train(configure(data, "data.splitting=paper", "data.max_words=5", "xe.epochs=1"), "xe")
    for stage in ("xe", "scst"):
        train(config := configure(data), stage)
        last = Checkpoint.load(f"{config.out}/{stage}/last.pt")
        assert (last.config.data.max_words, last.vocabulary.splitting) == (5, "paper")
        assert "lhomme" in last.vocabulary.words
    with pytest.raises(captioner.InputError, match=r"data\.splitting.* changed"):
        train(configure(data, "data.splitting=typed"), "xe")
