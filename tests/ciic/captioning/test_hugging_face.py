"""Other people's models of several kinds, small and with random weights."""

import itertools
import json
import math

import pytest
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import ciic
from ciic.captioning.opening import open_captioner
from ciic.pretrained import image_to_text
from ciic.pretrained.image_to_text import ImageToText
from tests.encoders import SHORTEST, SQUARE, TOWER, VISION, save_encoder
from tests.simulated_device import DEVICE, simulated_gpu
from tests.support import ROOT, python, torchrun

WORDS = ["<pad>", "<eos>", "<bos>", "<unk>", "<image>", "a", "cat", "caption", "en", "hi"]
WORDS += ["<think>", "</think>"]
PHOTO = Image.new("RGB", (40, 30))
TEXT = TOWER | {"vocab_size": 1200, "num_key_value_heads": 2, "head_dim": 12}
CHAT = "<bos>{% for p in messages[0].content %} {{ p.text or '<image>' }}{% endfor %}"


def save_captioner(folder, kind, chat=CHAT):
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if kind == "Llava":
        words.post_processor = processors.TemplateProcessing(
            "<bos> $A", special_tokens=[("<bos>", 2)]
        )
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    marks = {"image_token": "<image>"}
    if kind == "InternVL":
        marks = {"context_image_token": "<image>", "video_token": "<video>"}
        marks |= {"start_image_token": "<img>", "end_image_token": "</img>"}
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=words, **special, extra_special_tokens=marks
    )
    photos, vision = (
        tf.SiglipImageProcessor(size=SQUARE),
        VISION | {"model_type": "siglip_vision_model"},
    )
    parts = {"vision_config": vision, "image_token_index": 4}
    whole = {"vision_feature_select_strategy": "full"}
    llama = TEXT | {
        "model_type": "llama",
        "vocab_size": 16 if kind == "InternVL" else len(WORDS),
        "eos_token_id": 1,
    }
    if kind == "InternVL":
        config = tf.InternVLConfig(vision_config=VISION, text_config=llama, image_token_id=4)
        videos, photos = tf.InternVLVideoProcessor(), tf.GotOcr2ImageProcessor(size=SQUARE)
        processor = tf.InternVLProcessor(photos, tokenizer, videos, 4, chat_template=chat)
    elif kind == "LlavaNext":
        grid = {"image_grid_pinpoints": [[64, 128], [128, 64], [128, 128]]}
        config = tf.LlavaNextConfig(**parts, text_config=llama, **whole, **grid)
        photos = tf.LlavaNextImageProcessor(size=SHORTEST, crop_size=SQUARE, **grid)
        processor = tf.LlavaNextProcessor(photos, tokenizer, 16, chat_template=chat, **whole)
    elif kind == "Llava":
        config = tf.LlavaConfig(**parts, text_config=llama, **whole)
        processor = tf.LlavaProcessor(photos, tokenizer, 16, chat_template=chat, **whole)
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
    (ids,) = ImageToText(folder).inputs([photo], "hi cat")["input_ids"].tolist()
    assert [WORDS[k] for k in ids if k not in (3, 4)] == ["<bos>", "hi", "cat"]
    assert 0 < ImageToText(folder).generate([photo], "hi", 3)[0].chance <= 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize("kind", ["Llava", "PaliGemma", "Blip", "Git"])
def test_a_gpus_batch_follows_its_memory(tmp_path, kind):
    (save_bert_captioner if kind in ("Blip", "Git") else save_captioner)(tmp_path, kind)
    sizes = []
    for free_bytes in (2**20, 2**26, 2**36):
        with simulated_gpu(free_bytes=free_bytes):
            sizes.append(open_captioner(tmp_path, str(DEVICE)).ready().batch_size)
    assert 1 == sizes[0] < sizes[1] < sizes[2] == 128


def test_two_processes_write_the_rows_of_one(cli, scenes, tmp_path):
    command = ["caption", "--model", save_captioner(tmp_path / "model", "Llava"), scenes.images]
    command += ["--check", 0, "--max-tokens", 3, "--out"]
    assert cli(*command, tmp_path / "one.csv").status == 0
    done = python(*torchrun(2), "-m", "ciic", *command, tmp_path / "two.csv")
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text(), done.stderr
    assert "Choose from prompt" in cli(*command, tmp_path / "x.csv", "--beam-size", 2).err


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


def save_bert_captioner(folder, kind):
    """BLIP or GIT, which have BERT's tokenizer."""
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[unused]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "on", "mat"]
    tokenizer = tf.BertTokenizer({word: k for k, word in enumerate(words)})
    text = TOWER | {"vocab_size": 10, "bos_token_id": 3}
    if kind == "Blip":
        text |= {"sep_token_id": 4, "eos_token_id": 2}
        model = tf.BlipForConditionalGeneration(
            tf.BlipConfig(text_config=text, vision_config=VISION)
        )
    else:
        model = tf.GitForCausalLM(tf.GitConfig(vision_config=VISION, eos_token_id=4, **text))
    model.save_pretrained(folder)
    getattr(tf, f"{kind}Processor")(tf.BlipImageProcessor(size=SQUARE), tokenizer).save_pretrained(
        folder
    )
    return folder


def scripted(model, *scripts):
    """Makes each photo of a batch say its words. Each has the same probability."""
    steps = itertools.count()
    network = getattr(model.network, "text_decoder", model.network)

    def say(_module, _inputs, logits):
        step, logits = next(steps), torch.zeros_like(logits)
        for row, words in enumerate(scripts):
            word = words.split()[min(step, len(words.split()) - 1)]
            logits[row, -1, model.tokenizer.convert_tokens_to_ids(word)] = 8
        return logits

    with network.get_output_embeddings().register_forward_hook(say):
        return model.generate([PHOTO] * len(scripts), "hi" if model.template else None, 8)


def test_blip_is_as_sure_in_a_batch_as_alone(tmp_path):
    model = ImageToText(save_bert_captioner(tmp_path, "Blip"))
    short, _ = scripted(model, "a cat [SEP]", "a cat on a mat [SEP]")
    assert short == ("a cat", True, pytest.approx(scripted(model, "a cat [SEP]")[0].chance))
    assert short.chance > 0.9


def test_gits_prompt_is_the_start_of_its_caption(tmp_path):
    model = ImageToText(save_bert_captioner(tmp_path, "Git"))
    assert model.inputs([PHOTO], "a cat")["input_ids"].tolist() == [[3, 6, 7]]
    assert model.generate([PHOTO], "a cat", 2)[0].text.startswith("a cat")


def test_a_step_that_generate_takes_back_changes_nothing(tmp_path, monkeypatch):
    class Late(tf.generation.utils.StopCheck):
        """As on MPS."""

        was_over = False

        def __call__(self, *arguments):
            is_over, self.was_over = self.was_over, bool(super().__call__(*arguments))
            return is_over

        def finish(self):
            return 1

    model = ImageToText(save_captioner(tmp_path, "Llava"))
    expected = scripted(model, "a cat <eos>")
    monkeypatch.setattr(tf.generation.utils, "StopCheck", Late)
    assert (scripted(model, "a cat <eos>"), expected[0].text) == (expected, "a cat")


def test_gemma_never_runs_in_float16_and_no_nan_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(image_to_text, "has_bfloat16", lambda _: False)
    configs = tf.Gemma3Config().to_dict(), tf.LlavaConfig().to_dict()
    found = [image_to_text.dtype_for(each, torch.device("cuda")) for each in configs]
    assert found == [torch.float32, torch.float16]
    model = ciic.load(save_captioner(tmp_path, "Llava"), check=0, max_tokens=3)
    model._captioner.model.network.lm_head.weight.fill_(math.nan)
    assert "not finite" in model.describe(PHOTO)["error"]
    with pytest.raises(ciic.InputError, match="not finite"):
        model.caption(PHOTO)


@pytest.mark.parametrize(
    "start",
    [
        "<think>{% if enable_thinking is defined and not enable_thinking %} </think>{% endif %}",
        "<think>\n",
    ],
)
def test_a_thinking_model_answers_first(tmp_path, start):
    model = ImageToText(save_captioner(tmp_path, "Llava", f"{CHAT} {start}"))
    assert model.tokenizer.decode(model.inputs([PHOTO], "hi")["input_ids"][0, -3:]) == (
        "hi <think> </think>"
    )
    assert scripted(model, "<think> hi </think> a cat <eos>")[0].text == "a cat"
    assert scripted(model, "<think> hi")[0].text == ""


@pytest.mark.parametrize(("kind", "tiles"), [("InternVL", 1), ("LlavaNext", 2)])
def test_a_photo_is_not_cut_into_tiles(tmp_path, kind, tiles):
    model, photo = ImageToText(save_captioner(tmp_path, kind)), Image.new("RGB", (256, 128))
    assert len(model.generate([photo], "hi", 1)) == 1
    # LLaVA-NeXT sees the whole photo twice.
    assert model.inputs([photo], "hi")["pixel_values"].numel() == tiles * 3 * 64 * 64


def test_what_the_models_need_is_there():
    assert tf.models.smolvlm.processing_smolvlm.num2words(2) == "two"
    assert '"transformers>=5.16.1,' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_named_and_a_full_cache_does_not_wait_for_it(hub, status):
    save_captioner(hub.folder, "Llava")
    hub.status = status
    with pytest.raises(ciic.InputError, match=rf"busy or down \(status {status}\)"):
        ciic.load("someone/scenes")
    hub.status = None
    expected = ciic.load("someone/scenes").describe(PHOTO, check=0, max_tokens=2)
    hub.status, hub.requests = status, 0
    assert ciic.load("someone/scenes").describe(PHOTO, check=0, max_tokens=2) == expected
    assert hub.requests <= 2


def test_a_gated_model_is_named_as_one(hub):
    hub.status, hub.code = 401, "GatedRepo"
    with pytest.raises(ciic.InputError, match=r"gated model.*hf auth login"):
        ciic.load("someone/scenes")
