"""The page for a Hugging Face model, which has a prompt in place of regions."""

from pathlib import Path
from typing import Any

import gradio as gr

from captioner.errors import InputError

from ..captioning.foreign import PROMPT
from ..hallucination.checked_model import ForeignDescriber
from .endpoint import NETWORKS
from .photo import FORGET, as_download


def prompt_page(describer: ForeignDescriber) -> gr.Blocks:
    page = gr.Blocks(title="CIIC", analytics_enabled=False, delete_cache=FORGET)

    def respond(paths: list[str] | None, prompt: str, length: Any, checks: bool) -> tuple[Any, Any]:
        paths, check = list(map(str, paths or ())), (describer.check or 1) * checks
        try:
            with NETWORKS:
                asked = describer.with_options(
                    prompt=prompt or None, max_tokens=length, check=check
                )
                rows = list(asked.files(paths))
        except InputError as error:
            return f"Error: {error}", gr.update(interactive=False)
        names = [Path(path).name for path in paths]
        rows, table = as_download(rows, paths, names, Path(page.GRADIO_CACHE))
        lines = (f"{row['file']}: {row.get('error') or row['text']}" for row in rows)
        return "\n\n".join(lines), gr.update(value=table, interactive=bool(rows))

    with page:
        gr.Markdown("# CIIC\nDrop in photos, and say what to ask of the model.")
        with gr.Row():
            with gr.Column():
                files = gr.File(label="Photos", file_count="multiple", elem_id="file")
                prompt = gr.Textbox(describer.prompt, label="Prompt", placeholder=PROMPT)
                length = gr.Number(describer.max_tokens, label="Most tokens", precision=0)
                checks = gr.Checkbox(bool(describer.check), label="Evidence check")
                again = gr.Button("Caption again")
            with gr.Column():
                captions = gr.Textbox(
                    label="Captions", interactive=False, lines=8, elem_id="caption"
                )
                download = gr.DownloadButton("Download as CSV", interactive=False)
        triggers = [files.change, prompt.submit, again.click]
        inputs = [files, prompt, length, checks]
        done = gr.on(triggers, respond, inputs, [captions, download], api_visibility="private")
        done.then(None, js="() => { settle(window.ticket); }", api_visibility="private")
    return page
