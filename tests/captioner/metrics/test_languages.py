"""Scores of captions in other languages."""

import pytest

from captioner.metrics import evaluate


def scored(results, references):
    return evaluate(dict(enumerate(results)), {k: [text] for k, text in enumerate(references)})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(
            (
                f"l{mark}enfant qu{mark}il voit près d{mark}un arbre",
                "l'enfant qu'il voit près d'un arbre",
            )
            for mark in "\u2019\u02bc\u2018\xb4"
        ),
        ("एक कुत्ता घास पर दौड़ रहा है।", "एक कुत्ता घास पर दौड़ रहा है"),
        ("كلب يجري، على العشب الأخضر؟", "كلب يجري على العشب الأخضر"),
        ("¿un perro corre por la hierba?", "un perro corre por la hierba"),
        ("ein \u201eschwarz\u2013weißer\u201c Hund läuft\u2026", 'ein "schwarz-weißer" Hund läuft'),
        ("一只狗在草地上跑\uff0c很快。", "一只狗在草地上跑,很快"),
    ],
)
def test_another_form_of_punctuation_costs_nothing(one, other):
    assert scored([one], [other]).scores["BLEU-4"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("result", "reference", "shared"),
    [
        ("一只猫在草地上跑", "一只狗在草地上跑", 7 / 8),
        ("一只 猫 在 草地 上 跑", "一只狗在草地上跑", 7 / 8),
        ("白い猫が走っている", "白い 犬 が 走っ て いる", 8 / 9),
        ("猫が走る", "犬が走る", 3 / 4),
        ("แมววิ่งบนหญ้า", "หมาวิ่งบนหญ้า", 11 / 13),
    ],
)
def test_unspaced_text_is_scored_by_characters(result, reference, shared):
    found = scored([result], [reference])
    assert found.scores["BLEU-1"] == pytest.approx(100 * shared)
    assert "|tok:ptb+char|" in found.signature


@pytest.mark.parametrize(
    ("result", "reference", "shared"),
    [
        ("白い 猫 が スケートボード に 乗る", "白い 犬 が スケートボード に 乗る", 5 / 6),
        ("a red sign that says 出口 here", "a blue sign that says 出口 here", 6 / 7),
    ],
)
def test_text_that_is_cut_into_words_is_scored_by_them(result, reference, shared):
    found = scored([result], [reference])
    assert found.scores["BLEU-1"] == pytest.approx(100 * shared)
    assert "|tok:ptb|" in found.signature
