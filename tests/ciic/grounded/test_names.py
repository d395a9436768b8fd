"""Users' nouns, and the choice of a name."""

import pytest
import torch

from captioner.data.vocabulary import Vocabulary
from captioner.errors import InputError
from captioner.modeling.inputs import ImageBatch, ViewBatch
from ciic.grounded.naming.lists import read_entries
from ciic.grounded.naming.names import Names
from ciic.grounded.naming.plain import Namer

NOUNS = ["animal", "bird", "robin", "sparrow", "dog"]


def added(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    ours = set(read_entries())
    return [(entry.words, entry.wider) for entry in read_entries(path) if entry not in ours]


def test_a_file_as_users_type_it_gives_the_same_nouns(tmp_path):
    clean = added(tmp_path / "a", "bird: kakapo, tui\nalembic\nsome agar\n")
    assert {("a tui", "bird"), ("an alembic", ""), ("agar", "")} <= set(clean)
    typed = "# mine\r\n- bird:  kakapo; a tui.\r\n\r\n2. alembic \r\nsome agar"
    assert added(tmp_path / "b", typed, "utf-16") == clean


@pytest.mark.parametrize("text", ["", "42", "robin: bird", '{"nouns": ["tui"]}', "a " * 9])
def test_a_file_that_is_no_list_of_nouns_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"nouns\.txt"):
        added(tmp_path / "nouns.txt", text)


@pytest.mark.parametrize(
    ("shown", "banned", "expected"),
    [
        (["robin"], [], "a photo of a robin"),
        (["robin", "sparrow"], [], "a photo of a bird"),
        (["robin"], ["robin"], "a photo of a bird"),
        (["screenshot"], [], "a screenshot"),
        (["dog", "drawing of"], [], "a drawing of a dog"),
        (["dog", "in the snow"], [], "a dog in the snow"),
        (["dog", "in the snow", "in the grass"], [], "a photo of a dog"),
    ],
)
def test_it_says_only_what_stands_out(shown, banned, expected):
    entries = [e for e in read_entries() if e.kind != "noun" or e.name in NOUNS]
    entries = [entry._replace(zipf=4) for entry in entries]
    names = Names(entries, torch.eye(len(entries)), torch.zeros(len(NOUNS)))
    whole = torch.zeros(1, len(entries))
    for words in shown:
        whole[0, next(k for k, entry in enumerate(entries) if entry.name.endswith(words))] = 1
    namer = Namer(names, Vocabulary(["a"]), banned=banned)
    assert namer.instead(ImageBatch(ViewBatch.of([whole])), ["a man"], [False]) == [expected]


def test_a_caption_is_trusted_less_if_it_names_a_rival_of_what_is_seen():
    entries = [e for e in read_entries() if e.kind != "noun" or e.name in NOUNS]
    names = Names(entries, torch.eye(len(entries)), torch.full([len(NOUNS)], 5.0))
    robin = torch.eye(len(entries))[[names.numbers["robin"]]]
    captions = ["a robin", "two birds on a branch", "a field", "a dog", "a bird and a dog"]
    judged = Namer(names, Vocabulary(["a"])).judged(ImageBatch(ViewBatch.of([robin] * 5)), captions)
    own, wider, unnamed, rival, both = (each.trust for each in judged)
    assert [own, wider, rival, both] == pytest.approx([1, 1, 0, 1], abs=1e-3)
    assert 2 * rival < unnamed < 0.5
