"""Other people's models of several kinds, small and with random weights."""

import json

import pytest
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import ciic
from ciic.captioning.foreign import ForeignCaptioner
from ciic.pretrained.files import ModelFiles, Purpose
from tests.encoders import SQUARE, TOWER, VISION, save_encoder
from tests.support import python, torchrun

WORDS = ["<pad>", "<eos>", "<bos>", "<unk>", "<image>", "a", "cat", "caption", "en", "hi"]
TEXT = TOWER | {"vocab_size": 1200, "num_key_value_heads": 2, "head_dim": 12}
CHAT = "<bos>{% for p in messages[0].content %} {{ p.text or '<image>' }}{% endfor %}"


def save_captioner(folder, kind):
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if kind == "Llava":
        words.post_processor = processors.TemplateProcessing(
            "<bos> $A", special_tokens=[("<bos>", 2)]
        )
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=words, **special, extra_special_tokens={"image_token": "<image>"}
    )
    photos, vision = (
        tf.SiglipImageProcessor(size=SQUARE),
        VISION | {"model_type": "siglip_vision_model"},
    )
    parts = {"vision_config": vision, "image_token_index": 4}
    if kind == "Llava":
        whole = {"vision_feature_select_strategy": "full"}
        config = tf.LlavaConfig(**parts, text_config=TEXT | {"model_type": "llama"}, **whole)
        processor = tf.LlavaProcessor(photos, tokenizer, 16, chat_template=CHAT, **whole)
    else:
        photos.image_seq_length = 16
        config = tf.PaliGemmaConfig(**parts, text_config=TEXT, projection_dim=24, hidden_size=24)
        processor = tf.PaliGemmaProcessor(photos, tokenizer)
    getattr(tf, f"{kind}ForConditionalGeneration")(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["Llava", "PaliGemma"])
def test_the_prompt_arrives_with_one_bos(tmp_path, kind):
    folder, photo = save_captioner(tmp_path, kind), Image.new("RGB", (40, 30))
    (ids,) = ForeignCaptioner(folder).inputs([photo], "hi cat")["input_ids"].tolist()
    assert [WORDS[k] for k in ids if k not in (3, 4)] == ["<bos>", "hi", "cat"]
    row = ciic.load(folder).describe(photo, check=0, max_tokens=3)
    assert (list(row), 0 < row["confidence"] <= 1) == (["caption", "text", "confidence"], True)


def test_two_processes_write_the_rows_of_one(cli, scenes, tmp_path):
    command = ["caption", "--model", save_captioner(tmp_path / "model", "Llava"), scenes.images]
    command += ["--check", 0, "--max-tokens", 3, "--out"]
    assert cli(*command, tmp_path / "one.csv").status == 0
    done = python(*torchrun(2), "-m", "ciic", *command, tmp_path / "two.csv")
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text(), done.stderr
    assert "takes only --prompt" in cli(*command, tmp_path / "x.csv", "--beam-size", 2).err


def test_quantised_weights_are_never_read_as_plain_ones(cli, scenes, tmp_path):
    save_encoder(tmp_path / "encoder")
    for folder in (tmp_path / "encoder", save_captioner(tmp_path / "model", "Llava")):
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "bitsandbytes", "load_in_4bit": True}
        (folder / "config.json").write_text(json.dumps(config))
    # Our environment lacks the library that such a model needs.
    done = cli("caption", "--model", tmp_path / "model", scenes.images)
    assert (done.status, "bitsandbytes" in done.err or "accelerate" in done.err) == (2, True)
    command = ["extract", "--images", scenes.images, "--view", "primary", "--out", tmp_path / "run"]
    assert "quantised" in cli(*command, f"primary.backbone={tmp_path / 'encoder'}").err


def test_a_gated_model_is_named_as_one(monkeypatch):
    import httpx
    import huggingface_hub

    def refuse(*_, **__):
        response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1"))
        raise huggingface_hub.errors.GatedRepoError("gated", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ciic.InputError, match=r"gated model.*hf auth login"):
        ModelFiles("someone/model", Purpose("a model", "another"))
