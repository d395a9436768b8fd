"""Asking a model behind OpenAI's chat API about a photo."""

import base64
import contextlib
import email.utils
import io
import json
import os
import random
import re
import threading
import time
import urllib.parse
from concurrent.futures import Future
from typing import Any

import openai
from PIL import Image

from captioner.errors import InputError, listing

from .answers import Answer, ServerError
from .chat_replies import Reply, read_reply

KEY = "CIIC_API_KEY"
# In seconds: the pauses between a photo's tries, and the longest that a server may ask for.
PAUSES, _LONGEST_PAUSE = (1, 2, 4, 8), 600
# Each goes if the server rejects it, in this order. The first switches reasoning off in Ollama,
# and the second in vLLM and llama.cpp.
_OPTIONAL = {
    "reasoning_effort": "none",
    "chat_template_kwargs": {"enable_thinking": False},
    "logprobs": True,
    "temperature": 0,
}
PROBE, _PROBE_SIZE, _PROBE_TOKENS = "What does this picture look like?", (224, 224), 12
# Some servers give no more of the likeliest tokens.
_FEW_RIVALS = 5
_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}


class Unanswered(Exception):
    """This photo got no answer, but others may."""


class _Rejected(Exception):
    """The photo may be the cause, or any request would be rejected so."""


class ChatClient:
    def __init__(self, endpoint: str, model: str, timeout: float, rivals: int = 0) -> None:
        """`rivals` is the number of likeliest tokens to ask for."""
        self.endpoint, self.model, self.timeout = endpoint, model, timeout
        self._key = os.environ.get(KEY, "").strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise InputError(f"{KEY} holds a space or a character that no key has. Set it again.")
        # No proxy gets what is meant for this machine, and no redirect takes it elsewhere.
        transport = openai.DefaultHttpxClient(
            event_hooks={"request": [self._sign]},
            follow_redirects=False,
            trust_env=_host(endpoint) not in ("localhost", "127.0.0.1", "::1"),
        )
        self._api = openai.OpenAI(
            base_url=endpoint, api_key="unused", max_retries=0, http_client=transport
        ).with_options(timeout=openai.Timeout(timeout, connect=10))
        self.is_connected, self._has_answered, self._served = False, False, list[str]()
        # What this server takes: the name of the limit of tokens, and optional fields.
        self._form = "max_tokens", ({"top_logprobs": rivals} if rivals else {}) | _OPTIONAL
        self._settling, self._not_before = threading.Lock(), 0.0

    def _sign(self, request: Any) -> None:
        """The library adds what it finds in OPENAI_* variables, which is for OpenAI alone."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def connect(self) -> None:
        """Refuse a wrong address. A server need not list its models."""
        try:
            listed = json.loads(self._api.get("/models", cast_to=str, options={"timeout": 10}))
            owners = {str(each["id"]): each.get("owned_by") for each in listed["data"]}
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError) as error:
            if _is_unreachable(error):
                raise self._unreachable(error) from None
            owners = {}
        self._served = list(owners)
        # llama.cpp would answer to any name, with the one model that it has.
        is_known = any(self.model.lower() in name.lower() for name in owners)
        if set(owners.values()) == {"llamacpp"} and not is_known:
            raise self._stop(f"has no model {self.model!r}", self._choice())
        self.is_connected = True

    def ask(self, jpeg: bytes, prompt: str, max_tokens: int) -> Answer:
        return self.reply(jpeg, prompt, max_tokens).answer

    def reply(self, jpeg: bytes, prompt: str, max_tokens: int) -> Reply:
        if (reply := self._choose(jpeg, prompt, max_tokens)).refusal:
            raise Unanswered(f"the model refused: {self._quote(reply.refusal)}")
        if reply.has_broken_off:
            raise Unanswered("the server broke off.")
        return reply

    def probe(self) -> Answer | None:
        """Its answer to a fixed question, which tells other weights under the same name.

        None from a server that draws its answers at random, or gives none.
        """
        picture = Image.effect_mandelbrot(_PROBE_SIZE, (-2, -1.5, 1, 1.5), 30)
        picture.convert("RGB").save(jpeg := io.BytesIO(), "JPEG")
        try:
            answer = self.ask(jpeg.getvalue(), PROBE, _PROBE_TOKENS)
        except Unanswered:
            return None
        return answer if "temperature" in self._form[1] else None

    def _choose(self, jpeg: bytes, prompt: str, max_tokens: int) -> Reply:
        while True:
            form = self._form
            try:
                return self._send(jpeg, prompt, max_tokens, form)
            except _Rejected as error:
                with self._settling:
                    if self._form == form:
                        self._settle(prompt, max_tokens)
                if self._form == form:
                    raise Unanswered(f"the server {error}") from None

    def _settle(self, prompt: str, max_tokens: int) -> None:
        """Find a form in which a blank photo is accepted. If there is none, no photo will be."""
        Image.new("RGB", _PROBE_SIZE, "grey").save(blank := io.BytesIO(), "JPEG")
        limit, fields = self._form

        def rejection(tried: dict[str, Any]) -> str:
            try:
                self._send(blank.getvalue(), prompt, max_tokens, (limit, tried))
            except _Rejected as error:
                return str(error)
            return ""

        while cause := rejection(fields):
            if limit == "max_tokens" and "max_completion_tokens" in cause:
                limit = "max_completion_tokens"
            elif gone := [name for name in fields if name in cause] or list(fields)[:1]:
                fields = {name: value for name, value in fields.items() if name not in gone}
            else:
                remedy = f"Check that --model can see photos, and {KEY}."
                raise self._stop(f"rejects every photo: it {cause}", remedy) from None
        # The rejections may have been passing ones. A field goes only if it alone brings one back.
        for name, value in reversed(self._form[1].items()):
            for each in (value, *[_FEW_RIVALS] * (name == "top_logprobs")):
                if name not in fields and not rejection(fields | {name: each}):
                    fields = {name: each} | fields
        self._form = limit, fields

    def _send(self, jpeg: bytes, prompt: str, max_tokens: int, form: tuple[str, Any]) -> Reply:
        """After as many tries as it takes or may take."""
        photo = {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}
        content = [{"type": "image_url", "image_url": photo}, {"type": "text", "text": prompt}]
        body: dict[str, Any] = {
            "model": self.model,
            "messages": [{"role": "user", "content": content}],
        }
        body |= {form[0]: max_tokens, **form[1]}
        failure: Exception
        for pause in (0, *PAUSES):
            time.sleep(pause * random.uniform(0.75, 1))
            time.sleep(max(0, self._not_before - time.monotonic()))
            try:
                text = ""
                reply = read_reply(json.loads(text := self._post(body)))
            except openai.APIStatusError as error:
                failure = self._passing(error)
            except (openai.APIConnectionError, TimeoutError) as error:
                is_slow = isinstance(error, openai.APITimeoutError | TimeoutError)
                cause = f"gave no answer in {self.timeout:g} s" if is_slow else "broke off"
                failure = Unanswered(f"the server {cause}.")
                failure = self._unreachable(error) if _is_unreachable(error) else failure
            except (OverflowError, RecursionError, ValueError) as error:
                if not self._has_answered and isinstance(error, json.JSONDecodeError):
                    raise self._stop("is no chat API", "The address should end in /v1.") from None
                failure = Unanswered(f"the server sent no answer, but {self._quote(text)}")
            else:
                self._has_answered = True
                return reply
        raise failure

    def _passing(self, error: openai.APIStatusError) -> Unanswered:
        """The failure, if another try may mend it. Others are raised."""
        status, text = error.status_code, error.response.text
        body = error.body.get("message", text) if isinstance(error.body, dict) else text
        cause = f"answered {status}, {self._quote(str(body))}"
        if status == 401:
            # Without the server's words, which may show a part of the key.
            raise self._stop(f"refuses the key in {KEY}" if self._key else f"needs a key in {KEY}")
        if status in (404, 405) or status < 400:
            raise self._stop(cause, f"The address should end in /v1. {self._choice()}")
        if "insufficient_quota" in text:
            raise self._stop(cause)
        if re.search("(?i)content.?(?:filter|policy)", text):
            raise Unanswered(f"the server {cause}") from None
        # llama.cpp gives 500 for a model that cannot see.
        if (status < 500 and status not in (408, 409, 429)) or "input is not supported" in text:
            raise _Rejected(cause) from None
        if (seconds := _retry_after(error.response.headers.get("retry-after"))) > _LONGEST_PAUSE:
            raise self._stop(f"asks us to wait {seconds / 60:.0f} minutes", "Run again after that.")
        self._not_before = max(self._not_before, time.monotonic() + seconds)
        return Unanswered(f"the server {cause}")

    def _post(self, body: dict[str, Any]) -> str:
        """In a thread, as the library's limit is on each read, and a slow reply has many."""
        reply = Future[str]()

        def post() -> None:
            try:
                reply.set_result(self._api.post("/chat/completions", body=body, cast_to=str))
            except Exception as error:  # The waiting thread raises it.
                reply.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        return reply.result(self.timeout)

    def _quote(self, said: str) -> str:
        if self._key:
            said = re.sub(rf"(?<![A-Za-z]){re.escape(self._key)}", "[key]", said)
        return repr(" ".join(said.split())[:300])

    def _choice(self) -> str:
        return f"Its models are {listing(self._served, 8)}." if self._served else "Check --model."

    def _unreachable(self, error: Exception) -> ServerError:
        remedy = "Check the address, and that the server runs."
        return self._stop(f"cannot be reached ({error.__cause__})", remedy)

    def _stop(self, cause: str, remedy: str = "") -> ServerError:
        error = ServerError(f"{self.endpoint}: {cause}. {remedy}".strip())
        # A traceback would show the library's error, which quotes the server.
        error.__suppress_context__ = True
        return error


def _host(endpoint: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(endpoint)
        if "@" in parts.netloc or parts.query:
            raise InputError(f"--endpoint takes no password or query. Put the key in {KEY}.")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    raise InputError("--endpoint must be an address such as http://localhost:8000/v1.")


def _is_unreachable(error: Exception) -> bool:
    return type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout", "ProxyError")


def _retry_after(header: str | None) -> float:
    """In seconds. It may be a date."""
    with contextlib.suppress(TypeError, ValueError):
        return max(0, float(header or ""))
    date = email.utils.parsedate_tz(header)
    return email.utils.mktime_tz(date) - time.time() if date else 0
