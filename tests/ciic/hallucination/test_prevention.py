"""`ciic.EvidenceCheck`, with SmolVLM's tokenizer and with the model itself."""

import math

import pytest
import torch
import transformers
from PIL import Image

import ciic
from captioner.objects.classes import coco_classes
from ciic.captioning.foreign import ForeignCaptioner
from tests.encoders import SMOLVLM, require_download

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


def test_smolvlm_stops_naming_a_doubted_object_in_that_photo_alone(real_data):
    require_download(SMOLVLM)
    captioner, photo = (
        ForeignCaptioner(SMOLVLM),
        Image.open(real_data / "coco-mini/images/000000000285.jpg"),
    )
    inputs = captioner.processor(
        text=[captioner.prompt] * 2, images=[[photo]] * 2, return_tensors="pt"
    )
    check = ciic.EvidenceCheck(captioner.processor, [{"bear": 0.99}, {"bear": 0.001}])
    with captioner.frozen.running():
        said = captioner.model.generate(
            **inputs.to(captioner.frozen.device),
            logits_processor=[check],
            num_beams=2,
            max_new_tokens=12,
        )
    kept, checked = captioner.tokenizer.batch_decode(said[:, inputs["input_ids"].shape[1] :])
    assert (" bear" in kept, " bear" in checked) == (True, False)
