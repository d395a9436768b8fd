"""An answer that is none is an error, and a served model is known by more than its name."""

import math
import time

import pytest
from PIL import Image

import ciic
from ciic.cleaning.claims.reading import Claim
from ciic.judges.questions import Question, question_for
from ciic.judges.served_chat import ServedJudge
from ciic.pretrained import chat_client
from ciic.views.photos import UnreadablePhoto
from tests.chat_server import _Handler, answer, chat_server, failure

PHOTO, DOG = Image.new("RGB", (40, 30)), Question("Is there a dog?")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(chat_client, "PAUSES", (0,))
    with chat_server() as started:
        yield started


def saying(*steps):
    """Each step has the chances of its tokens, the taken one first."""
    tops = [[{"token": t, "logprob": math.log(p)} for t, p in each.items()] for each in steps]
    _, body = answer("".join(top[0]["token"] for top in tops))
    body["choices"][0]["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in tops]}
    return 200, body


def asking(kind, value):
    blank = Claim(*[""] * len(Claim._fields))
    return question_for(blank._replace(kind=kind, noun="dogs", value=value))


def odds(server, reply, question):
    server.respond = lambda _: reply
    return ServedJudge("seer", server.url).answers(PHOTO, [question])[0]


@pytest.mark.parametrize("question", [DOG, asking("colour", "red"), asking("count", "two")])
@pytest.mark.parametrize(
    "reply",
    [
        answer(""),
        answer("<think>It may", end="length"),
        answer(None, reasoning="Yes"),
        saying({"Hmm": 0.99, "Yes": 0.001, "red": 0.001, "2": 0.001}),
    ],
)
def test_no_answer_gives_no_verdict(server, reply, question):
    with pytest.raises(UnreadablePhoto, match="gave no verdict"):
        odds(server, reply, question)


def test_whole_answers_are_scored(server):
    ten, pink = (
        saying({"1": 0.9, "9": 0.1}, {"0": 0.99}),
        saying({"P": 0.9}, {"ink": 0.9, "urple": 0.1}),
    )
    assert odds(server, ten, asking("count", "ten")) > 2
    assert odds(server, ten, asking("count", "one")) < -2
    assert odds(server, pink, asking("colour", "pink")) == pytest.approx(math.log(9), abs=0.05)
    assert odds(server, saying({"**": 1}, {"No": 0.8, "Y": 0.2}), DOG) == pytest.approx(
        -math.log(4), abs=0.05
    )
    assert odds(server, answer("37"), asking("count", "two")) < -2


def test_other_weights_under_one_name_get_no_old_verdicts_or_rows(cli, server, tmp_path):
    PHOTO.save(photo := tmp_path / "a.png")
    command = ["caption", *server.flags, photo, "--out", tmp_path / "a.csv"]
    found = []
    for said in ("A blot.", "A blot.", "A fractal."):
        server.respond = lambda _, said=said: answer(said)
        found.append((ServedJudge("seer", server.url), cli(*command)))
    judges, runs = zip(*found, strict=True)
    assert judges[0].settings == judges[1].settings != judges[2].settings
    assert {each.weights for each in judges} == {"seer@server"}
    assert ([each.status for each in runs], "other weights" in runs[2].err) == ([0, 0, 2], True)


def test_passing_rejections_drop_no_field_and_a_limit_of_rivals_is_met(server):
    left = [failure(400, "busy")] * 5
    server.respond = lambda _: left.pop() if left else answer("A cat.")
    model = ciic.load("seer", endpoint=server.url)
    assert [model.describe(PHOTO) for _ in "12"][1]["caption"] == "A cat."
    assert {"temperature", "logprobs"} <= server.asked[-1].body.keys()

    too_many = failure(400, "top_logprobs must be at most 5")
    server.respond = lambda a: too_many if a.body.get("top_logprobs", 0) > 5 else answer("Yes")
    ServedJudge("seer", server.url).answers(PHOTO, [DOG])
    assert (server.asked[-1].body["top_logprobs"], server.asked[-1].body["logprobs"]) == (5, True)


@pytest.mark.parametrize(
    "choice",
    [
        {"message": "A cat."},
        {"message": {"content": 7}},
        {"message": {"content": ["A cat."]}},
        {"message": {"content": "A cat."}, "logprobs": {"content": [{"logprob": "x"}]}},
        {"message": {"content": "A cat."}, "logprobs": [1]},
    ],
)
def test_an_odd_reply_is_an_error_row(server, choice):
    server.respond = lambda _: (200, {"choices": [choice]})
    assert "sent no answer" in ciic.load("seer", endpoint=server.url).describe(PHOTO)["error"]


def test_a_reply_that_trickles_is_given_up(server, monkeypatch):
    model = ciic.load("seer", endpoint=server.url, timeout=0.5)
    model.describe(PHOTO)

    def trickle(handler, *_):
        handler.send_response(200)
        handler.end_headers()
        for _ in range(60):
            handler.wfile.write(b" ")
            time.sleep(0.05)

    monkeypatch.setattr(_Handler, "reply", trickle)
    assert model.describe(PHOTO) == {"error": "the server gave no answer in 0.5 s."}


@pytest.mark.parametrize(
    ("said", "end", "caption"),
    [
        ("<reasoning>A dog?</reasoning>A cat.", "stop", "A cat."),
        ("<|channel|>analysis<|message|>Hm<|channel|>final<|message|>A cat.", "stop", "A cat."),
        ("<|channel|>analysis<|message|>We need to", "length", None),
        ("<|begin_of_box|>A cat.<|end_of_box|>", "stop", "A cat."),
        ("Please provide an image.", "stop", None),
        ("Sorry, I can't answer that request.", "stop", None),
        ("I can't help with that, but I can describe other photos.", "stop", None),
        (family := "I can't identify the people, but it shows a family.", "stop", family),
        (view := "A view of St. Paul's", "length", view),
        ("A view of St. Paul's. It has", "length", "A view of St. Paul's."),
    ],
)
def test_a_models_text_is_cleaned(server, said, end, caption):
    server.respond = lambda _: answer(said, end=end)
    assert ciic.load("seer", endpoint=server.url).describe(PHOTO).get("caption") == caption
