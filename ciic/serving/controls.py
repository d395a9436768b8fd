"""The page's decoding controls, and the check of their values."""

from typing import Any

import gradio as gr

from captioner.checkpoint import Checkpoint
from captioner.errors import InputError
from captioner.generation.decoding import Decoding


class BadValue(InputError):
    def __init__(self, message: str, control: str) -> None:
        super().__init__(message)
        self.control = control


def decoding_controls(checkpoint: Checkpoint) -> dict[str, Any]:
    """They start at the model's own settings, as `ciic caption` does."""
    own, can_check = checkpoint.config.decode, checkpoint.classifier is not None
    held, kinds = checkpoint.precedents, ["none", "samples"]
    kinds += ["neighbours", "both"] * (not held or held.has_captions)
    kinds += ["learned"] * bool(held and held.forecast)

    def slider(name: str, label: str, *numbers: float, **more: Any) -> gr.Slider:
        least, most, value, step = numbers
        return gr.Slider(
            least, max(most, value), value, step=step, label=label, elem_id=name, **more
        )

    wider = "They come from a beam at least this wide"
    check = (
        "How hard objects without evidence are penalised" if can_check else "This model has none"
    )
    return {
        "banned": gr.Textbox(label="Banned words", info="Commas between them", elem_id="banned"),
        "n_best": slider("n-best", "Alternatives to show", 1, 10, 5, 1, info=wider),
        "beam_size": slider("beam-size", "Beam size", 1, 64, own.beam_size, 1),
        "consensus": gr.Radio(
            kinds,
            value=own.consensus,
            label="Consensus",
            elem_id="consensus",
        ),
        "check": slider(
            "check",
            "Evidence check",
            0,
            5,
            own.check * can_check,
            0.1,
            info=check,
            interactive=can_check,
        ),
        "length_penalty": slider("length-penalty", "Length penalty", -1, 3, 0, 0.1),
        "no_repeat": slider("no-repeat", "Never repeat a run of (0 allows all)", 0, 5, 0, 1),
        "samples": gr.Checkbox(label="Sample, with the settings below", elem_id="samples"),
        "top_k": slider("top-k", "Top k (0 allows all)", 0, 100, 0, 1),
        "top_p": slider("top-p", "Top p", 0.05, 1, 0.9, 0.05),
        "temperature": slider("temperature", "Temperature", 0.1, 2, 1, 0.1),
        "seed": gr.Number(0, label="Seed", elem_id="seed"),
    }


def decoding_from(controls: dict[str, Any], values: dict[str, Any]) -> Decoding:
    """`values` are as the browser sent them. Gradio's own check would leave a badge on each box."""
    for name, control in controls.items():
        if isinstance(control, gr.Slider):
            value = values[name]
            if (
                not isinstance(value, int | float)
                or not control.minimum <= value <= control.maximum
            ):
                raise BadValue(
                    f"{control.label} must be from {control.minimum:g} to {control.maximum:g}.",
                    name,
                )
    values = values | {"top_k": values["top_k"] or None, "banned": str(values["banned"] or "")}
    if not values.pop("samples"):
        values |= dict.fromkeys(("top_k", "top_p", "temperature"))
    else:
        values["consensus"] = "none"
    try:
        return Decoding.of(**values | {"seed": values["seed"] or 0})
    except InputError as error:
        named = (name for name in controls if name.replace("_", "-") in str(error))
        raise BadValue(str(error), next(named, "banned")) from error


def marked(controls: dict[str, Any], error: InputError | None) -> dict[Any, Any]:
    """The error as the label of its control. A label is shown as plain text."""
    wrong = error.control if isinstance(error, BadValue) else None
    return {
        control: gr.update(
            label=f"Error: {error}" if name == wrong else control.label,
            elem_classes=["refused"] * (name == wrong),
        )
        for name, control in controls.items()
    }
