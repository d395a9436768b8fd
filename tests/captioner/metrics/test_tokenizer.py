"""The Stanford jar, run by pycocoevalcap, is the oracle."""

import random
import shutil
import unicodedata

import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from captioner.metrics.tokenizer import tokenize
from ciic.formats.annotations import read_captions

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="the oracle needs Java")

PIECES = """dog Cat a A I x man's dogs' isn't can't CAN'T it\u2019s I'm they're o'clock O'Neil ma'am
    y'all rock'n'roll 'em '80s 80's 'no' 'Stop' "stop" \u201cgo\u201d t-shirt black-and-white 4-way
    anti- and/or w/ b/w 1/2 3.5 1,000 10:30 5pm 3.5mm 2x4 -5 $2.50 €5 £3 5% #1 #tag 20° ½ A&M b&w &
    &amp; St. st. Mt. etc. Inc. U.S. u.s.a a.m. No. Wash. wash. dog.cat <unk> [UNK] (red) {x} ... --
    \u2014 !! ?! * + = :) café Straße собака 犬が走る 🐶 www.example.com a.jpg 555-1234"""


def mismatches(captions):
    theirs = PTBTokenizer().tokenize({k: [{"caption": c}] for k, c in enumerate(captions)})
    ours = (" ".join(tokenize(caption)) for caption in captions)
    return [(captions[k], theirs[k][0], c) for k, c in enumerate(ours) if c != theirs[k][0]]


@needs_java
def test_random_captions_get_the_jars_tokens():
    rng, pieces = random.Random(0), PIECES.split()

    def piece():
        return rng.choice(pieces) + rng.choice([" "] * 6 + [", ", ". ", "; ", "  "])

    captions = ["A " + "".join(piece() for _ in range(6)).strip() for _ in range(3000)]
    captions += ["A man cannot go.", "A dog is gonna run", "A letter B.", "A sign on Main St."]
    assert mismatches([*captions, "A last one"]) == []


@needs_java
def test_real_captions_get_the_jars_tokens(real_data):
    files = ["karpathy-test/references.json", "coco-mini/captions.json"]
    captions = [c for f in files for image in read_captions(real_data / f) for c in image.captions]
    flickr = (real_data / "formats/flickr8k/Flickr8k.token.txt").read_text().splitlines()
    captions += [line.split("\t")[1] for line in flickr]
    assert len(captions) > 78_000
    assert mismatches(captions) == []


@pytest.mark.parametrize("words", ["कुत्ता दौड़ता है", "ಒಂದು ನಾಯಿ", "كَلْب يجري", "café 𠮷"])
def test_words_of_any_script_stay_whole(words):
    assert tokenize(unicodedata.normalize("NFD", f"{words}.")) == words.split()


def test_any_text_gives_tokens_without_plain_spaces():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices("aA1 .'\u2019<>/-&;\n\x00\ud800é🐶İ", k=rng.randrange(12)))
        assert all(token and " " not in token for token in tokenize(text)), text
