"""Judges here and on a server, and their calibration."""

import gc
import json
import weakref

import pytest
import torch
from PIL import Image

import ciic
from ciic.judges.answer_tokens import Spellings
from ciic.judges.local_chat import LocalJudge
from ciic.judges.questions import Question
from tests.chat_server import chat_server
from tests.encoders import SMOLVLM, require_download, require_parser, save_detector


def test_one_look_for_all_questions_gives_what_asking_afresh_gives(real_data):
    require_download(SMOLVLM)
    judge, photo = (
        LocalJudge(SMOLVLM, "cpu"),
        Image.open(real_data / "coco-mini/images/000000000285.jpg"),
    )
    texts = [
        "Is there a piano?",
        "Is there a big brown bear here?",
        "Is it a bear?",
        "Does this image show " + "a very " * 8 + "big bear?",
    ]
    found = judge.answers(photo, list(map(Question, texts)))
    with torch.no_grad():
        logits = judge.model.network(**judge.model.inputs([photo], texts[0])).logits[0, -1].float()
    forms = (Spellings(judge.model.tokenizer, [word]).words for word in ("yes", "no"))
    yes, no = (logits[[f[0] for f in own if len(f) == 1]].logsumexp(0) for own in forms)
    assert found[0] == pytest.approx(float(yes - no), abs=0.4)
    assert found[0] < 0 < min(found[1:3])
    # Both begin with the token "1".
    one = Question("How many bears are there? Answer with a digit.", ("1", "one"), ("10", "ten"))
    assert judge.answers(photo, [one])[0] > 3
    with pytest.raises(ciic.InputError, match="gave no verdict"):
        judge.answers(photo, [Question("What animal is this?")])
    # A program that checks file after file must not gather gigabytes.
    network = weakref.ref(judge.model.network)
    del judge
    gc.collect()
    assert network() is None


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A judge that wavers: it gives a piano 40%, and anything else 60%."""
    require_parser()
    monkeypatch.delenv("CIIC_API_KEY", raising=False)

    def respond(asked):
        odds = -0.2 if "piano" in asked.body["messages"][0]["content"][1]["text"] else 0.2
        top = [{"token": " Yes", "logprob": odds - 1}, {"token": "no", "logprob": -odds - 1}]
        logs = {"content": [top[0] | {"top_logprobs": top}]}
        choice = {"message": {"content": "Yes."}, "finish_reason": "stop", "logprobs": logs}
        return 200, {"choices": [choice]}

    with chat_server() as server:
        server.respond = respond
        yield (
            server,
            {"detector": save_detector(tmp_path / "owl"), "judge": "seer", "endpoint": server.url},
        )


def test_a_served_judge_is_marked_until_it_is_calibrated(cli, served, scenes, tmp_path):
    (server, options), names = served, [f"train_{n:05}.png" for n in range(30)]
    results = {names[0]: "A lamp and a piano."}
    found = ciic.verify(results, scenes.images, **options)
    assert (found["calibrated"], found["judge"], found["counts"]["doubtful"]) == (
        False,
        "seer@server",
        0,
    )
    assert [each["probability"] for each in found["photos"][0]["objects"]] == pytest.approx(
        [0.93, 0.86], abs=0.01
    )
    assert server.asked[0].body["top_logprobs"] == 10

    rows = [
        {"file": name, "original": "A lamp and a piano.", "caption": "A lamp."} for name in names
    ]
    (claims := tmp_path / "claims.jsonl").write_text("\n".join(map(json.dumps, rows[:3])))
    flags = [each for name, value in options.items() for each in (f"--{name}", value)]
    command = [
        "calibrate",
        "--claims",
        claims,
        "--images",
        scenes.images,
        *flags,
        "--out",
        out := tmp_path / "c.json",
    ]
    assert "10 true and 10 false" in cli(*command).err
    claims.write_text("\n".join(map(json.dumps, rows)))
    assert "fitted thing" in cli(*command).out
    assert ciic.correct(results, scenes.images, calibration=out, **options)["captions"] == {
        names[0]: "A lamp."
    }
    with pytest.raises(ciic.InputError, match="fitted on other weights"):
        ciic.verify(results, scenes.images, calibration=out, **options | {"judge": "other"})


def test_a_served_judge_that_gives_no_verdict_leaves_an_error(served, scenes):
    server, options = served
    server.respond = lambda _: (
        200,
        {"choices": [{"message": {"content": "Well, it depends."}}]},
    )
    (record,) = ciic.verify({"train_00000.png": "A lamp."}, scenes.images, **options)["photos"]
    assert "it said 'Well, it depends.'" in record["error"]
