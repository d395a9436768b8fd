"""The Gradio page. Text goes only into text boxes and labels, as others render Markdown or HTML."""

import contextlib
import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from captioner.data.batches import stack_views
from captioner.data.captions.images import PHOTO_SUFFIXES
from captioner.errors import InputError
from captioner.generation.decoding import Decoding

from ..captioning.describing import Describer
from ..captioning.photo_captioner import PhotoCaptioner
from .controls import decoding_controls, decoding_from, marked
from .endpoint import NETWORKS, ROUTE, Endpoint, Served
from .photo import FORGET, Upload, caption_uploads
from .prompt_page import prompt_page

_MOST_BYTES = 100 << 20
_OTHER_HOSTS = re.compile(
    rb'<script\s[^>]*src="https?://[^>]*></script>|<link\s[^>]*href="https?://[^>]*>'
)


def serve(captioner: Served, host: str, port: int) -> None:
    """Until the process is stopped."""
    page = (
        build_page(captioner) if isinstance(captioner, PhotoCaptioner) else prompt_page(captioner)
    )
    endings = "|".join(map(re.escape, PHOTO_SUFFIXES))
    facts = f"window.photoName = /({endings})$/i; window.mostBytes = {_MOST_BYTES};"
    script, style = (Path(__file__).with_suffix(each).read_text() for each in (".js", ".css"))
    try:
        page.launch(
            server_name=host,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            max_file_size=_MOST_BYTES,
            footer_links=[],
            head=f"<script>{facts}{script}</script><style>{style}</style>",
            # Gradio's own fonts would be fetched from elsewhere.
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            prevent_thread_lock=True,
            quiet=True,
            app_kwargs={
                "middleware": [
                    Middleware(
                        BaseHTTPMiddleware,
                        dispatch=functools.partial(_dispatch, Endpoint(captioner)),
                    )
                ]
            },
        )
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}. Choose another --port or --host."
        ) from error
    print(f"Serving at {page.local_url}", flush=True)
    page.block_thread()


async def _dispatch(
    endpoint: Endpoint, request: Request, call_next: RequestResponseEndpoint
) -> Response:
    if request.url.path.rstrip("/") == ROUTE:
        return await endpoint(request)
    response: Any = await call_next(request)
    if request.url.path != "/" or response.status_code != 200:
        return response  # type: ignore[no-any-return]
    # Gradio's page asks other hosts for a script and fonts, which tells them of each visit.
    body = b"".join([part async for part in response.body_iterator])
    return HTMLResponse(_OTHER_HOSTS.sub(b"", body))


@dataclasses.dataclass
class _Visit:
    paths: list[str] = dataclasses.field(default_factory=list)
    # As the visitor has them. Gradio drops some characters from those of `paths`.
    names: list[str] = dataclasses.field(default_factory=list)
    # Of the uploads so far, and of the newest request.
    uploads: int = 0
    ticket: int = 0
    # The photos and options that the list of all captions was made for.
    listed: object = None


def build_page(captioner: PhotoCaptioner) -> gr.Blocks:
    opened = functools.lru_cache(maxsize=2)(functools.partial(Upload.open, captioner))
    page = gr.Blocks(title="CIIC", analytics_enabled=False, delete_cache=FORGET)
    with page:
        gr.Markdown("# CIIC\nDrop in photos. Then switch a region off, and see what changes.")
        caption = _text("Caption")
        with gr.Row():
            with gr.Column():
                # Files, so that our loader is the first to read them.
                file = gr.File(label="Photos", file_count="multiple", height=150, elem_id="file")
                chosen = gr.Radio([], label="Photo", interactive=True, elem_id="photo")
                picture = gr.Image(show_label=False, interactive=False, buttons=[], height=400)
            with gr.Column():
                regions = gr.CheckboxGroup([], label="Regions", interactive=True, elem_id="regions")
                download = gr.DownloadButton(
                    "Download as CSV", interactive=False, elem_id="download"
                )
                with gr.Accordion("Confidence and alternatives", open=False, elem_id="more"):
                    confidence, text = map(_text, ("Confidence", "Text"))
                    whole, others, listed = map(
                        _text, ("With all regions", "Alternatives", "All photos")
                    )
                with gr.Accordion("Decoding", open=False, elem_id="decoding"):
                    controls = decoding_controls(captioner.checkpoint)
        # Which photo the browser's list of regions belongs to.
        visit, ticket, shown = (
            gr.State(_Visit()),
            gr.Number(visible=False),
            gr.Textbox(visible=False),
        )
        answered, named = gr.Number(visible=False), gr.Textbox(visible=False)
        boxes = [caption, text, confidence, whole, others]

        def take(state: _Visit, paths: list[str] | None, names: str) -> tuple[Any, Any]:
            """Emptied, the file box stays a place to drop the next ones."""
            if paths and len(paths) == names.count("\0") + 1:
                state.paths, state.names = list(map(str, paths)), names.split("\0")
            state.uploads += 1
            return None, gr.Radio([(name, k) for k, name in enumerate(state.names)], value=0)

        def describe(path: str, on: list[int] | None, decoding: Decoding) -> dict[Any, Any]:
            upload = opened(path)
            off = [k for k in range(len(upload.regions)) if on is not None and k not in on]
            changed, full = (stack_views([upload.features(captioner, each)]) for each in (off, []))
            single = Describer(captioner, dataclasses.replace(decoding, n_best=1))
            photos = [{"primary": upload.pixels}]
            (row,) = single.rows(changed, photos)
            (found,) = Describer(captioner, decoding).captions(changed, photos)
            if off:
                again = Describer(captioner, single.search.decoding).captions(full, photos)
            return {
                picture: upload.outlined(upload.without(off), off),
                caption: row["caption"],
                text: row["text"],
                confidence: f"{row['confidence']:.2f}",
                whole: again[0][0].caption if off else row["caption"],
                others: "\n".join(f"{each.score:.2f}  {each.caption}" for each in found),
            }

        def list_all(paths: list[str], names: list[str], decoding: Decoding) -> dict[Any, Any]:
            rows, path = caption_uploads(captioner, paths, names, decoding, Path(page.GRADIO_CACHE))
            lines = (f"{row['file']}: {row.get('text') or row['error']}" for row in rows)
            return {listed: "\n".join(lines), download: gr.update(value=path)}

        def update(state: _Visit, place: Any, on: Any, was: Any, values: Any) -> dict[Any, Any]:
            paths, own, is_listed = state.paths, state.names, False
            changes: dict[Any, Any] = dict.fromkeys(boxes, "")
            path = paths[place if place in range(len(paths)) else 0]
            changes[shown] = f"{state.uploads} {place}"
            if is_new := changes[shown] != was:
                changes |= {picture: None, regions: gr.CheckboxGroup([], value=[])}
            try:
                with contextlib.suppress(InputError):
                    if is_new:
                        names = [
                            (f"{k + 1} {r.name}", k) for k, r in enumerate(opened(path).regions)
                        ]
                        changes[regions] = gr.CheckboxGroup(names, value=list(range(len(names))))
                decoding = decoding_from(controls, dict(zip(controls, values, strict=True)))
                if state.listed != (paths, own, single := dataclasses.replace(decoding, n_best=1)):
                    changes |= list_all(paths, own, single)
                    changes[visit] = paths, own, single
                is_listed = True
                changes |= describe(path, None if is_new else on or [], decoding)
                return changes | marked(controls, None) | {answered: True}
            except InputError as error:
                message = str(error).replace(Path(path).name, own[paths.index(path)], 1)
                changes |= marked(controls, error)
                return changes | {caption: f"Error: {message}", answered: is_listed}

        def respond(number: Any, state: _Visit, place: Any, on: Any, was: Any, *values: Any) -> Any:
            """Only the newest request is answered, in whatever order they arrive or finish."""
            state.ticket = max(state.ticket, number)
            with NETWORKS:
                is_wanted = state.paths and number == state.ticket
                changes = update(state, place, on, was, values) if is_wanted else {answered: False}
                if number != state.ticket:
                    return gr.skip()
                state.listed = changes.pop(visit, state.listed)
                return changes | {answered: number if changes[answered] else -number}

        outputs = [picture, regions, shown, listed, download, answered, *boxes, *controls.values()]
        private: dict[str, Any] = {"api_visibility": "private", "trigger_mode": "multiple"}
        responding: dict[str, Any] = private | {
            "fn": respond,
            "inputs": [ticket, visit, chosen, regions, shown, *controls.values()],
            "outputs": outputs,
            "js": "(_, ...rest) => [takeTicket(), ...rest]",
            "preprocess": False,
            "show_progress": "hidden",
            "concurrency_limit": 32,
        }
        changes = [chosen.input, regions.input, *(each.change for each in controls.values())]
        # First, since Gradio runs one event's listeners in turn.
        waiting = '() => ({__type__: "update", interactive: false})'
        gr.on([file.upload, *changes], None, None, download, js=waiting, **private)
        settling = private | {
            "fn": None,
            "inputs": answered,
            "outputs": download,
            "js": "(n) => settle(n)",
        }
        naming = '(state, files) => [state, files, files.map((f) => f.orig_name).join("\\0")]'
        taken = file.upload(take, [visit, file, named], [file, chosen], js=naming, **private)
        taken.then(**responding).then(**settling)
        gr.on(changes, **responding).then(**settling)
    return page


def _text(label: str) -> gr.Textbox:
    return gr.Textbox(label=label, interactive=False, elem_id=label.lower().replace(" ", "-"))
