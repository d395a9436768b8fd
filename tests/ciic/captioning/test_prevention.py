"""`ciic.EvidenceCheck`, with SmolVLM's tokenizer and with the model itself."""

import math
import types

import pytest
import torch
import transformers
from PIL import Image

import ciic
from ciic.captioning import prevention
from ciic.objects.classes import coco_classes
from ciic.pretrained.answers import Answer
from ciic.pretrained.image_to_text import ImageToText
from tests.encoders import SMOLVLM, require_download, save_detector

COST = math.log(1 / 0.01)


@pytest.fixture(scope="module")
def tokenizer():
    require_download(SMOLVLM)
    return transformers.AutoTokenizer.from_pretrained(SMOLVLM)


def charges(check, tokenizer, text, rows=1):
    """What each token of the text costs in each row."""
    ids = torch.tensor([tokenizer.encode(text, add_special_tokens=False)] * rows)
    scores = torch.zeros(rows, len(tokenizer))
    return torch.stack(
        [-check(ids[:, :k], scores)[:, ids[0, k]] for k in range(1, ids.shape[1])], dim=1
    )


@pytest.mark.parametrize(
    ("absent", "paid", "free"),
    [
        ("dog", ["a dog", "two Puppies", "a German Shepherd"], ["a hot dog", "a dogma"]),
        ("hot dog", ["a hot dog", "two hot dogs"], ["a dog", "a hot day"]),
        ("frisbee", ["a frisbee", "two frisbees"], ["a fresh fruit"]),
        ("snowboard", ["a snowboard"], ["deep snow", "a board"]),
        ("giraffe", ["a giraffe", "two giraffes"], ["a girl"]),
        ("toaster", ["a toaster"], ["next to it"]),
        (
            "orange",
            ["an orange on a plate", "two oranges", "It is an orange."],
            ["an orange space suit", "an orange and white cat", "The suit is orange."],
        ),
    ],
)
def test_a_word_costs_the_same_however_many_tokens_it_has(tokenizer, absent, paid, free):
    check = ciic.EvidenceCheck(tokenizer, {absent: 0.01}, strength=1, enough=1)
    found = {text: charges(check, tokenizer, text).sum().item() for text in paid + free}
    assert found == pytest.approx(dict.fromkeys(paid, COST) | dict.fromkeys(free, 0), abs=1e-4)


def test_with_nothing_there_other_words_stay_free(tokenizer):
    check = ciic.EvidenceCheck(tokenizer, dict.fromkeys(coco_classes(), 0.01))
    text = "So her fluffy hat may be free to go, as hot air and snow do at the bar or in a kit."
    text += " A grey bulldozer passes a mop, some dough and a flaming torch."
    assert not charges(check, tokenizer, text).any()


def test_a_fragment_pays_once_it_commits_and_each_beam_has_its_own_photo(tokenizer):
    check = ciic.EvidenceCheck(tokenizer, [{}, {"frisbee": 0.01}], strength=1, enough=1)
    found = charges(check, tokenizer, "a frisbee", rows=6)
    # The tokens are "f", "ris" and "bee".
    torch.testing.assert_close(found, torch.tensor([[0, 0, 0]] * 3 + [[0, COST, 0]] * 3))
    with pytest.raises(ciic.InputError, match="2 photos, and generate has 3 rows"):
        charges(check, tokenizer, "a dog", rows=3)


def test_a_word_pays_at_a_lines_start_and_not_as_part_of_another(tokenizer):
    absent = dict.fromkeys(["car", "cup", "dog"], 0.01)
    check = ciic.EvidenceCheck(tokenizer, absent, strength=1, enough=1)
    paid, free = ["Tags:\ndog", 'It is "car"', "a,cup"], ["a cupcake", "a carousel", "an underdog"]
    found = {text: charges(check, tokenizer, text).sum().item() for text in paid + free}
    assert found == pytest.approx(dict.fromkeys(paid, COST) | dict.fromkeys(free, 0), abs=1e-4)
    # The refund must not lure a model from "a cup of" to "a cupcake".
    ids, scores = torch.tensor([tokenizer.encode("a cup")]), torch.zeros(1, len(tokenizer))
    scores[0, (of := tokenizer.encode(" of")[0])] = 0.1
    assert check(ids, scores).argmax() == of


@pytest.mark.parametrize("given", [{"dgo": 0.1}, {"dog": math.nan}, {"dog": 80}, {"dog": "0.1"}])
def test_wrong_evidence_is_refused(tokenizer, given):
    with pytest.raises(ciic.InputError, match=r"none of COCO's classes|must be from 0 to 1"):
        ciic.EvidenceCheck(tokenizer, given)


def test_an_uncalibrated_detector_is_refused(tokenizer, scenes, tmp_path):
    with pytest.raises(ciic.InputError, match="not calibrated"):
        ciic.EvidenceCheck(
            tokenizer, scenes.images / "test_00000.png", detector=save_detector(tmp_path)
        )


@pytest.mark.parametrize(
    ("drafts", "charged"),
    [
        (["An orange space suit, a dog leash, a baby elephant and no cat."], []),
        (["An orange on a plate.", "A plate."], ["an orange"]),
        (["An orange cat.", "An orange dog.", "An orange toy."], ["a cat", "a dog"]),
    ],
)
def test_captioning_charges_only_what_a_draft_names(tokenizer, monkeypatch, drafts, charged):
    absent = dict.fromkeys(["orange", "dog", "cat", "person"], 0.01)
    left, used, given = list(drafts), [], prevention._probabilities

    def generate(photos, prompt, max_tokens, checks=()):
        used[:] = checks
        return [Answer(left.pop(0), True, 1)]

    monkeypatch.setattr(
        prevention, "_probabilities", lambda p, *more: given([p[0] or absent], *more)
    )
    model = types.SimpleNamespace(generate=generate, tokenizer=tokenizer, device="cpu")
    assert prevention.checked_answers(model, [None], None, 9, 1)[0].text == drafts[-1]
    texts = ["an orange", "a cat", "a dog", "a baby"]
    assert [t for t in texts for check in used if charges(check, tokenizer, t).any()] == charged


def test_smolvlm_stops_naming_a_doubted_object_in_that_photo_alone(real_data):
    require_download(SMOLVLM)
    captioner = ImageToText(SMOLVLM)
    photos = [Image.open(real_data / "coco-mini/images/000000000285.jpg")] * 2
    check = ciic.EvidenceCheck(captioner.processor, [{"bear": 0.99}, {"bear": 0.001}])
    prompt = "Describe this image in one sentence."
    kept, checked = (each.text for each in captioner.generate(photos, prompt, 12, [check]))
    assert (" bear" in kept, " bear" in checked) == (True, False)
    (ids,) = captioner.inputs(photos[:1], "Hello")["input_ids"].tolist()
    assert ids.count(captioner.tokenizer.bos_token_id) == 1
