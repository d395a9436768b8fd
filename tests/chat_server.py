"""A stand-in on loopback for a server with OpenAI's chat API."""

import base64
import contextlib
import http.server
import io
import json
import threading
import time
from typing import NamedTuple

from PIL import Image

from ciic.pretrained.chat_client import PROBE


class Asked(NamedTuple):
    body: dict
    headers: dict
    photo: Image.Image
    time: float


def answer(text, tokens=None, end="stop", **message):
    """`tokens` are pairs of a piece and its log-probability."""
    logprobs = tokens and {"content": [{"token": t, "logprob": value} for t, value in tokens]}
    message |= {"role": "assistant", "content": text}
    return 200, {"choices": [{"message": message, "finish_reason": end, "logprobs": logprobs}]}


def failure(status, message="no", headers=None):
    return status, {"error": {"message": message}}, headers or {}


def by_width(asked):
    return answer(f"A photo {asked.photo.width} wide.", [("A", -0.5)])


class ChatServer(http.server.ThreadingHTTPServer):
    """`respond` gives the status, the body and any headers for what was `Asked`. `asked` lists
    all but the fixed question that tells weights apart."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.asked, self.models = by_width, [], [{"id": "seer"}]
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--endpoint", self.url, "--model", "seer"]


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": self.server.models})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path != "/v1/chat/completions":
            return self.reply(*failure(404, "Not Found"))
        encoded = body["messages"][0]["content"][0]["image_url"]["url"].partition(",")[2]
        photo = Image.open(io.BytesIO(base64.b64decode(encoded)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        asked = Asked(body, headers, photo, time.monotonic())
        if body["messages"][0]["content"][1]["text"] != PROBE:
            self.server.asked.append(asked)
        return self.reply(*self.server.respond(asked))

    def reply(self, status, body, headers=None):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def chat_server():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
