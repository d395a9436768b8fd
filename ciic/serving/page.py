"""The Gradio page. Text goes only into text boxes and labels, as others render Markdown or HTML."""

import functools
import re
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from captioner.data.batches import stack_views
from captioner.errors import InputError
from captioner.generation.decoding import CONSENSUS, Decoding
from captioner.generation.inference import Search

from ..views.photo_captioner import PhotoCaptioner
from .photo import Upload

_FORGET_SECONDS = 3600
_OTHER_HOSTS = re.compile(
    rb'<script\s[^>]*src="https?://[^>]*></script>|<link\s[^>]*href="https?://[^>]*>'
)


def serve(networks: PhotoCaptioner, host: str, port: int) -> None:
    """Until the process is stopped."""
    page = build_page(networks)
    try:
        page.launch(
            server_name=host,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            max_file_size="100mb",
            footer_links=[],
            # Gradio's own fonts would be fetched from elsewhere.
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            prevent_thread_lock=True,
            quiet=True,
            app_kwargs={"middleware": [Middleware(BaseHTTPMiddleware, dispatch=_keep_local)]},
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}. Choose another --port or --host."
        ) from error
    print(f"Serving at {page.local_url}", flush=True)
    page.block_thread()


async def _keep_local(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Gradio's page asks other hosts for a script and fonts, which tells them of each visit."""
    response: Any = await call_next(request)
    if request.url.path != "/" or response.status_code != 200:
        return response  # type: ignore[no-any-return]
    body = b"".join([part async for part in response.body_iterator])
    return HTMLResponse(_OTHER_HOSTS.sub(b"", body))


def build_page(networks: PhotoCaptioner) -> gr.Blocks:
    opened = functools.lru_cache(maxsize=2)(functools.partial(Upload.open, networks))
    forget = (_FORGET_SECONDS, _FORGET_SECONDS)
    page = gr.Blocks(title="CIIC", analytics_enabled=False, delete_cache=forget)
    with page:
        gr.Markdown("# CIIC\nDrop in a photo. Then switch a region off, and see what changes.")
        with gr.Row():
            with gr.Column():
                # A file, so that our loader is the first to read it.
                file = gr.File(label="Photo", height=150, elem_id="file")
                picture = gr.Image(show_label=False, interactive=False, buttons=[], height=400)
            with gr.Column():
                caption = _text("Caption")
                regions = gr.CheckboxGroup([], label="Regions", interactive=True, elem_id="regions")
                whole, others = _text("With all regions"), _text("Alternatives")
                with gr.Accordion("Decoding", open=False, elem_id="decoding"):
                    options = _options(networks)

        def describe(path: str, off: list[int], values: dict[Any, Any]) -> dict[Any, Any]:
            upload = opened(path)
            shown = {picture: upload.outlined(upload.without(off), off), whole: "", others: ""}
            try:
                decoding = _decoding({name: values[each] for name, each in options.items()})
                best, *rest = [
                    Search([networks.checkpoint], decoding).alternatives(
                        stack_views([upload.features(networks, each)])
                    )[0]
                    for each in ([off, []] if off else [off])
                ]
            except InputError as error:
                return shown | {caption: f"Error: {error}"}
            lines = "\n".join(f"{each.score:.2f}  {each.caption}" for each in best)
            original = (rest or [best])[0][0].caption
            return shown | {caption: best[0].caption, whole: original, others: lines}

        def respond(values: dict[Any, Any], *, new: bool = False) -> dict[Any, Any]:
            none = gr.CheckboxGroup([], value=[])
            empty = {picture: None, caption: "", whole: "", others: "", regions: none}
            if (path := values[file]) is None:
                return empty
            try:
                found = opened(str(path)).regions
            except InputError as error:
                return empty | {caption: f"Error: {error}"}
            every = list(range(len(found)))
            if not new:
                return describe(str(path), [k for k in every if k not in values[regions]], values)
            choices = [(f"{k + 1} {region.name}", k) for k, region in enumerate(found)]
            return describe(str(path), [], values) | {
                regions: gr.CheckboxGroup(choices, value=every)
            }

        # One at a time, since they share the networks.
        shared: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private"}
        shared |= {
            "outputs": [picture, caption, regions, whole, others],
            "trigger_mode": "always_last",
        }
        inputs = {file, *options.values()}
        file.change(lambda values: respond(values, new=True), inputs, **shared)
        changes = [regions.input, *(each.change for each in options.values())]
        gr.on(changes, lambda values: respond(values), {regions, *inputs}, **shared)
    return page


def _text(label: str) -> gr.Textbox:
    return gr.Textbox(label=label, interactive=False, elem_id=label.lower().replace(" ", "-"))


def _options(networks: PhotoCaptioner) -> dict[str, Any]:
    own = networks.checkpoint.config.decode
    return {
        "banned": gr.Textbox(label="Banned words", info="Commas between them", elem_id="banned"),
        "n_best": gr.Slider(1, 10, 5, step=1, label="Alternatives to show"),
        "beam_size": gr.Slider(1, max(20, own.beam_size), own.beam_size, step=1, label="Beam size"),
        "consensus": gr.Radio(
            CONSENSUS, value=own.consensus, label="Consensus", elem_id="consensus"
        ),
        "length_penalty": gr.Slider(-1, 3, 0, step=0.1, label="Length penalty"),
        "no_repeat": gr.Slider(0, 5, 0, step=1, label="Never repeat a run of (0 allows all)"),
        "samples": gr.Checkbox(label="Sample, with the settings below", elem_id="samples"),
        "top_k": gr.Slider(0, 100, 0, step=1, label="Top k (0 allows all)"),
        "top_p": gr.Slider(0.05, 1, 0.9, step=0.05, label="Top p"),
        "temperature": gr.Slider(0.1, 2, 1, step=0.1, label="Temperature"),
        "seed": gr.Number(0, precision=0, label="Seed"),
    }


def _decoding(values: dict[str, Any]) -> Decoding:
    values["top_k"], values["banned"] = values["top_k"] or None, values["banned"] or ""
    if not values.pop("samples"):
        values |= dict.fromkeys(("top_k", "top_p", "temperature"))
    else:
        values["consensus"] = "none"
    return Decoding.of(**values | {"seed": values["seed"] or 0})
