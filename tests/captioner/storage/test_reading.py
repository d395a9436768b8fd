"""Text and JSON files, as people save them."""

import json
import random

import pytest

from captioner.data.vocabulary import Vocabulary
from captioner.data.word_vectors import read_word_vectors
from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.reading import read_text, read_versioned_json
from ciic.formats.annotations import read_captions
from ciic.formats.instances import read_instances
from ciic.formats.results import read_results

WESTERN = ["Un élève à côté", "Größe für Bären", "El niño comió piña", "it\u2019s", "café one"]
WESTERN += ["The water in the pot is at 25 °C, and the sign says that it costs €5"]
OTHERS = ["Собака бежит", "犬が走る 🐶", "कुत्ता दौड़ता", "żółć", "€5 ½ price 20°"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


def table(caption, plain_rows=0):
    return "image,caption\n" + "a.jpg,a dog runs\n" * plain_rows + f"b.jpg,{caption}\n"


@pytest.mark.parametrize("plain_rows", [0, 500])
@pytest.mark.parametrize("caption", WESTERN + OTHERS)
def test_text_comes_back_in_a_spreadsheets_encodings(tmp_path, caption, plain_rows):
    text = table(caption, plain_rows)
    for encoding in UNICODE + ["utf-16-le", "utf-16-be", "cp1252"] * (caption in WESTERN):
        (tmp_path / "c.csv").write_text(text, encoding, newline="\r\n")
        assert read_text(tmp_path / "c.csv") == text, encoding


def test_valid_utf_8_is_read_as_that_whatever_it_looks_like(tmp_path):
    draw = random.Random(0)
    parts = ["a dog ", ",", "\n", "\x1b[31m", "\x1a", "+AGE-", "Ã©", "# coding: cp1251\n"]
    parts += ['<meta charset="windows-1252">', *map(chr, draw.sample(range(0xA0, 0x3000), 30))]
    for _ in range(300):
        text = "".join(draw.choices(parts, k=draw.randrange(12)))
        (tmp_path / "c.txt").write_bytes(text.encode())
        assert read_text(tmp_path / "c.txt") == text


def test_a_large_file_loses_its_byte_order_mark_and_keeps_a_late_accent(tmp_path):
    text = table("café", 700_000)
    for encoding in ("utf-8-sig", "cp1252"):
        (tmp_path / "c.csv").write_text(text, encoding)
        is_same = read_text(tmp_path / "c.csv") == text
        assert is_same, encoding


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        ("Собака бежит", "cp1251"),
        ("犬が芝生の上を走っている", "shift_jis"),
        ("一只狗在草地上跑", "gbk"),
        ("Kočka běží", "cp1250"),
        ("Żółty pies biegnie przez łąkę", "cp1250"),
        ("Köpek çimlerde koşuyor", "cp1254"),
        ("Çocuk köpeğiyle oynuyor", "cp1254"),
    ],
)
def test_other_code_pages_are_refused(tmp_path, caption, encoding):
    (tmp_path / "c.csv").write_text(table(caption, 500), encoding)
    with pytest.raises(InputError, match=r"c\.csv: not UTF-8.*Save it as UTF-8"):
        read_text(tmp_path / "c.csv")


@pytest.mark.parametrize("encoding", [*UNICODE, "utf-16-le", "utf-16-be"])
def test_word_vectors_are_streamed_in_any_unicode_form(tmp_path, encoding):
    (tmp_path / "glove.txt").write_text("dog 1 2\ncafé 3 4\n", encoding)
    vectors = read_word_vectors(tmp_path / "glove.txt", Vocabulary(["dog", "café"]), seed=0)
    assert vectors[4:].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("reader", "form"),
    [
        (read_captions, '{"images": [%s]}'),
        (read_captions, '{"images": [{"filename": "a", "sentences": [{"tokens": [%s]}]}]}'),
        (read_results, '[{"image_id": 1, "caption": %s}]'),
        (
            read_instances,
            '{"categories": [{"id": 1, "name": "a"}], "images": [{"id": 1, "file_name": "a", '
            '"width": 1, "height": 1}], "annotations": [{"image_id": 1, "category_id": 1, '
            '"bbox": [%s]}]}',
        ),
    ],
)
def test_json_just_within_the_parsers_depth_is_refused_like_deeper_json(tmp_path, reader, form):
    low, high = 1, 10**6
    while high - low > 1:
        middle = (low + high) // 2
        try:
            json.loads("[" * middle + "]" * middle)
            low = middle
        except RecursionError:
            high = middle
    for depth in range(low - 30, low + 2):
        (tmp_path / "deep.json").write_text(form % ("[" * depth + "]" * depth))
        with pytest.raises(InputError, match=r"deep\.json"):
            reader(tmp_path / "deep.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "not a ours file"),
        ({"format": "other", "version": 1}, "not a ours file"),
        ({"format": "ours", "version": 2}, "version 2 is newer"),
    ],
)
def test_a_foreign_or_newer_json_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"a\.json: .*{message}"):
        read_versioned_json(tmp_path / "a.json", "ours", 1)


def test_the_cache_folder_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    for variable, root in (("CIIC_CACHE", "cache"), ("XDG_CACHE_HOME", "xdg/ciic")):
        assert cache_folder("chair") == tmp_path / root / "chair"
        monkeypatch.delenv(variable)
    assert cache_folder("chair") == tmp_path / ".cache/ciic/chair"
