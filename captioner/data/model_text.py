"""A model's caption, out of the raw text that it wrote."""

import re

# Everything up to the last of these is reasoning, or the prompt again.
BEFORE = re.compile(
    r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|\u25c1/think\u25b7|\[/INST\]"
    r"|<\|im_start\|>assistant|assistant<\|end_header_id\|>|<\|assistant\|>|<start_of_turn>model"
    r"|<\|channel\|>final<\|message\|>|assistantfinal|\bASSISTANT:|(?:^|\n|> ?)Assistant:"
    r"|(?:^|\n)(?:assistant|model)\n|<answer>|<\|begin_of_box\|>|<channel\|>"
)
# Reasoning that was cut off before any caption.
UNFINISHED = re.compile(
    r"(?s)(?:<(?:think|thinking|thought|reasoning|\|channel\|?)>|\[THINK\]|\u25c1think\u25b7).*"
)
# An unknown word's token stays: it stands for a word.
_TOKENS = re.compile(
    r"<[|\uff5c][^<>\s]*[|\uff5c]>|\[(?:CLS|SEP|PAD|INST)\]"
    r"|</?(?:s|pad|bos|eos|sos|start|end|image|img|answer|(?:start|end)_of_\w+)>",
    re.IGNORECASE,
)


def without_marks(text: str, prompt: object = None) -> str:
    """Without reasoning, special tokens and an echoed prompt. Other text is returned as it is."""
    # Most captions have none of these, and need no closer look.
    if not prompt and not re.search(r"[<[\n\u25c1]|ssistant|SSISTANT", text):
        return text
    bare = _TOKENS.sub(" ", UNFINISHED.sub("", BEFORE.split(text)[-1]))
    asked = _TOKENS.sub(" ", prompt).strip() if isinstance(prompt, str) else ""
    # "A photo of" is the caption's own start, and a question or an order is not.
    if asked.endswith((".", "?", ":", "!")) and bare.strip() != asked:
        bare = bare.lstrip().removeprefix(asked) if bare.lstrip().startswith(asked) else bare
    return text if bare == text else re.sub(" {2,}", " ", bare).strip()
