"""A model behind OpenAI's chat API."""

import csv
import email.utils
import json
import math
import socket
import threading
import time
import traceback

import pytest
from PIL import Image

import ciic
from ciic.pretrained import chat_client
from tests.chat_server import answer, by_width, chat_server, failure

KEY = "sk-0123456789-secret"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(chat_client, "PAUSES", (0, 0))
    monkeypatch.delenv("CIIC_API_KEY", raising=False)
    with chat_server() as started:
        yield started


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for width in range(40, 44):
        Image.new("RGB", (width, 30), "red").save(folder / f"{width}.png")
    return folder


def describe(server, **options):
    model = ciic.load("seer", endpoint=server.url, **options)
    return model.describe(Image.new("RGB", (40, 30)))


def test_a_job_has_rows_and_text_files_and_goes_on(cli, server, photos, tmp_path):
    command = ["caption", *server.flags, photos, "--out", out := tmp_path / "a.csv", "--txt"]
    command += ["--prompt", "What is it?", "--prefix", "ohwx", "--suffix", ", 4k"]
    done = cli(*command)
    assert (done.status, "ciic correct" in done.err) == (0, True)
    first = next(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert list(first.values())[1:4] == ["A photo 40 wide.", "ohwx A photo 40 wide., 4k", "0.607"]
    assert (photos / "40.txt").read_text() == first["text"] + "\n"
    assert server.asked[0].body["messages"][0]["content"][1]["text"] == "What is it?"
    Image.new("RGB", (50, 30)).save(photos / "50.png")
    assert (cli(*command, "--json").json["new"], len(server.asked)) == (1, 5)
    assert "another prefix" in cli(*command, "--prefix", "sks").err
    assert "cannot reach a server's logits" in cli(*command, "--check", 1).err
    assert "no option 'beam_size'" in cli(*command, "--beam-size", 2).err


def test_that_many_requests_are_in_flight_and_rows_keep_their_order(server):
    gate, inside, most = threading.Barrier(16, timeout=60), [], []

    def respond(asked):
        inside.append(1)
        most.append(len(inside))
        gate.wait()
        inside.pop()
        return by_width(asked)

    server.respond, widths = respond, range(40, 136)
    model = ciic.load("seer", endpoint=server.url, requests=16)
    found = model.caption(Image.new("RGB", (width, 30)) for width in widths)
    assert (found, max(most)) == ([f"A photo {width} wide." for width in widths], 16)


@pytest.mark.parametrize("as_date", [False, True])
def test_passing_failures_are_tried_again_after_the_wait_asked_for(server, as_date):
    wait = email.utils.formatdate(time.time() + 3, usegmt=True) if as_date else "1"
    left = [failure(429, headers={"Retry-After": wait}), failure(503)]
    server.respond = lambda asked: left.pop(0) if left else by_width(asked)
    assert describe(server)["caption"] == "A photo 40 wide."
    waited = server.asked[1].time - server.asked[0].time
    assert (
        time.time() >= email.utils.parsedate_to_datetime(wait).timestamp()
        if as_date
        else waited >= 1
    )


def test_a_time_out_is_tried_again(server):
    over = threading.Event()
    server.respond = lambda asked: over.wait(60) and by_width(asked)
    row = describe(server, timeout=0.1)
    over.set()
    assert row == {"error": "the server gave no answer in 0.1 s."}
    while len(server.asked) < 3:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(500, "out of memory"), "out of memory"),
        (failure(400, "odd photo"), "odd photo"),
        (failure(400, "blocked by our content policy"), "content policy"),
        ((200, {"error": "upstream"}), "upstream"),
        (answer(None, refusal="I won't."), "refused"),
        (answer("A", end="content_filter"), "refused"),
        (answer("I\u2019m sorry, but I can\u2019t help with that."), "refused"),
        (answer(" \n"), "empty"),
        (answer("<think>It may be a", end="length"), "--max-tokens"),
        (answer(None, end="length", reasoning="It may be a"), "--max-tokens"),
        (answer("A cat.", [("A", math.nan)]), "not finite"),
    ],
)
def test_a_failed_photo_gets_an_error_and_the_next_run_tries_it(
    cli, server, photos, tmp_path, reply, cause
):
    server.respond = lambda asked: reply if asked.photo.width == 41 else by_width(asked)
    command = ["caption", *server.flags, photos, "--out", out := tmp_path / "a.jsonl", "--txt"]
    assert cli(*command).status == 1
    row = json.loads(out.read_text().splitlines()[1])
    assert (list(row), cause in row["error"]) == (["file", "error", "made_from"], True)
    assert not (photos / "41.txt").exists()
    server.respond, server.asked = by_width, []
    assert (cli(*command).status, [each.photo.width for each in server.asked]) == (0, [41])
    assert sorted(json.loads(line)["caption"] for line in out.read_text().splitlines()) == [
        f"A photo {width} wide." for width in range(40, 44)
    ]


def test_an_error_row_that_the_user_filled_in_stays(cli, server, photos, tmp_path):
    server.respond = lambda _: failure(500)
    command = ["caption", *server.flags, photos / "40.png", "--out", out := tmp_path / "a.jsonl"]
    cli(*command)
    out.write_text(mine := out.read_text().replace('"error"', '"caption": "Mine.", "error"'))
    server.respond = by_width
    cli(*command)
    assert out.read_text() == mine


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(401, f"Incorrect key {KEY[:9]}***"), "refuses the key in CIIC_API_KEY"),
        (failure(403, f"{KEY} may not"), "may not"),
        (failure(404, "The model `seer` does not exist."), "Its models are seer"),
        (failure(400, "seer is not a multimodal model"), "not a multimodal model"),
        (failure(500, "image input is not supported"), "can see photos"),
        (failure(429, "insufficient_quota"), "insufficient_quota"),
        (failure(429, headers={"Retry-After": "7200"}), "120 minutes"),
        (failure(307, headers={"Location": "/elsewhere"}), "307"),
        ((200, "<html>"), "no chat API"),
    ],
)
def test_what_fails_for_every_photo_stops_the_job_and_shows_no_key(
    cli, server, photos, tmp_path, monkeypatch, reply, cause
):
    monkeypatch.setenv("CIIC_API_KEY", KEY)
    server.respond, out = lambda _: reply, tmp_path / "a.jsonl"
    done = cli("caption", *server.flags, photos, "--out", out, "--requests", 1)
    assert (done.status, cause in done.err, out.read_text()) == (2, True, "")
    assert {each.photo.width for each in server.asked} <= {40, 224}
    with pytest.raises(ciic.InputError) as raised:
        describe(server)
    assert KEY[:9] not in done.err + "".join(traceback.format_exception(raised.value))


def test_a_wrong_address_or_name_stops_at_once(cli, server, photos):
    def error(endpoint, model="seer"):
        done = cli("caption", "--endpoint", endpoint, "--model", model, photos)
        assert done.status == 2
        return done.err

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "cannot be reached" in error(f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
    assert "should end in /v1" in error(server.url.removesuffix("/v1"))
    assert "must be an address" in error(server.url.removeprefix("http://"))
    assert "hunter2" not in error(server.url.replace("//", "//me:hunter2@"))
    server.models = [{"id": "seer.gguf", "owned_by": "llamacpp"}]
    assert "Its models are seer.gguf" in error(server.url, "other")
    assert "needs --model" in cli("caption", "--endpoint", server.url, photos).err
    assert "--endpoint" in cli("caption", "--model", "llava:7b", photos).err
    assert server.asked == []


def test_only_our_key_is_sent_and_it_is_written_nowhere(cli, server, photos, tmp_path, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "of-openai")
    describe(server)
    monkeypatch.setenv("CIIC_API_KEY", f"{KEY}\n")
    server.respond = lambda asked: failure(500, f"Failed for {asked.headers['authorization']}")
    done = cli("caption", *server.flags, photos, "--out", tmp_path / "a.csv")
    sent = [each.headers.get("authorization") for each in server.asked]
    assert (sent[0], sent[-1]) == (None, f"Bearer {KEY}")
    assert "of-openai" not in str([each.headers for each in server.asked])
    assert KEY not in done.err + "".join(path.read_text() for path in tmp_path.glob("a.csv*"))


def test_a_photo_is_sent_upright_small_and_bare(cli, server, tmp_path):
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "My camera"})
    exif.get_ifd(0x8825)[2] = (48.0, 51.0, 30.0)
    path = tmp_path / "home.jpg"
    Image.new("RGB", (2000, 1000)).save(path, exif=exif, comment="home", xmp=b"<home/>")
    for more in ([], ["--side", 100]):
        assert cli("caption", *server.flags, path, *more).status == 0
    assert [each.photo.size for each in server.asked] == [(512, 1024), (50, 100)]
    assert [name for name, _ in server.asked[0].photo.applist] == ["APP0"]
    assert "home" not in json.dumps(server.asked[0].body["messages"][0]["content"][1:])


@pytest.mark.parametrize(
    "reply",
    [
        answer("<think>A dog?</think>\nA cat.", [("<think>", -9), ("</think>", -9), ("A", -1)]),
        answer("A dog?</think> A cat.", [("A dog?</", -9), ("think>", -9), (" A cat.", -1)]),
        answer("A cat.", [("Dog", -9), ("</think>", -9), ("A", -1)], reasoning="Dog"),
        answer([{"type": "thinking"}, {"type": "text", "text": "A cat."}], [("A", -1)]),
        answer("A cat. It sits on a", [("A", -1)], end="length"),
    ],
)
def test_reasoning_and_a_cut_sentence_are_no_part_of_the_caption(server, reply):
    server.respond = lambda _: reply
    assert describe(server) == {"caption": "A cat.", "text": "A cat.", "confidence": 0.368}


def test_fields_that_a_server_rejects_are_left_out_from_then_on(cli, server, photos):
    def respond(asked):
        if "max_tokens" in asked.body:
            return failure(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "logprobs" in asked.body:
            return failure(403, "You are not allowed to request logprobs")
        return failure(422, "odd field") if "reasoning_effort" in asked.body else answer("A cat.")

    server.respond = respond
    rows = cli("caption", *server.flags, photos, "--json").json
    assert [(row["caption"], row["confidence"]) for row in rows] == [("A cat.", None)] * 4
    last = server.asked[-1].body
    assert (last["max_completion_tokens"], last["temperature"]) == (64, 0)
    assert last["chat_template_kwargs"] == {"enable_thinking": False}


def test_min_confidence_says_that_there_is_none(cli, server, photos, tmp_path):
    server.respond = lambda _: answer("A cat.")
    command = ["caption", *server.flags, photos, "--out", tmp_path / "a.csv"]
    for _ in ("new rows", "those of a finished job"):
        done = cli(*command, "--min-confidence", 0.5, "--txt")
        assert (done.status, "gives no probabilities" in done.err) == (2, True)
        assert cli(*command).status == 0
    assert not list(photos.glob("*.txt"))


def test_the_audit_takes_it_and_outlives_a_refusal(cli, server, scenes):
    files = [scenes.images / f"test_0000{n}.png" for n in range(2)]
    left = [answer(None, refusal="No.")]
    server.respond = lambda _: left.pop() if left else answer("A cake and a fork.")
    done = cli("audit", *server.flags, *files, "--instances", scenes.instances, "--json")
    first, second = done.json["photos"]
    assert (done.status, "refused" in first["error"]) == (1, True)
    assert [each["word"] for each in second["words"]] == ["cake", "fork"]
    model = ciic.load("seer", endpoint=server.url)
    assert model.audit(files[0], objects={"cake": [[0, 0, 9, 9]]})["words"][0]["word"] == "cake"
