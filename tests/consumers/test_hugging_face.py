"""The Hugging Face folder, in flash-linear-attention's model class and in transformers.

That library's kernels need a GPU, so each is replaced here by the library's own plain PyTorch
reference for it. The config, the loading and every line of its layers run as they are.
"""

from pathlib import Path

import fla.layers.rwkv7 as layer
import fla.models.rwkv7.modeling_rwkv7 as modeling
import numpy as np
import pytest
import torch
from fla.modules.token_shift.naive import naive_token_shift
from fla.ops.generalized_delta_rule.dplr.naive import dplr_recurrence
from fla.ops.rwkv7.fused_addcmul import naive_addcmul_rwkv7
from fla.ops.rwkv7.fused_k_update import k_update_ref
from fla.ops.rwkv7.naive import naive_gate_output_correction
from safetensors.numpy import load_file, save_file
from trained import (
    AWKWARD_CHATS,
    AWKWARD_TEXTS,
    PROMPT,
    REPLIES,
    Trained,
    relative_error,
    rwkvtrain,
)
from transformers import AutoModelForCausalLM, AutoTokenizer


def chunked(r, w, k, v, a, b, scale, initial_state, **_):
    query = r * scale * r.shape[-1] ** 0.5  # the reference divides by that root
    by_head = [x.transpose(1, 2) for x in (query, k, v, a, b, w)]
    output, state = dplr_recurrence(*by_head, initial_state)
    return output.transpose(1, 2), state


def recurrent(kk, a, **others):
    return chunked(a=-kk, b=kk * a, **others)


@pytest.fixture(autouse=True)
def references_for_kernels(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(modeling, "token_shift", naive_token_shift)
    monkeypatch.setattr(layer, "token_shift", naive_token_shift)
    monkeypatch.setattr(layer, "fused_addcmul_rwkv7", naive_addcmul_rwkv7)
    monkeypatch.setattr(layer, "fused_k_rwkv7", k_update_ref)
    monkeypatch.setattr(layer, "gate_output_correction", naive_gate_output_correction)
    monkeypatch.setattr(layer, "chunk_rwkv7", chunked)
    monkeypatch.setattr(layer, "fused_mul_recurrent_rwkv7", recurrent)


def load(folder: Path) -> modeling.RWKV7ForCausalLM:
    theirs, faults = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert isinstance(theirs, modeling.RWKV7ForCausalLM)
    assert not any(faults.values()), faults
    return theirs.requires_grad_(False)


def test_logits(model: Trained) -> None:
    logits = load(model.export("folder"))(torch.tensor([model.tokens(PROMPT)])).logits[0]
    assert relative_error(logits, model.logits()) < 1e-4


def test_the_type_is_kept(byte_level: Trained) -> None:
    assert load(byte_level.export("folder", "bf16")).dtype == torch.bfloat16


def test_tokens(model: Trained) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model.export("folder"))
    for text in AWKWARD_TEXTS:
        ids = tokenizer(text).input_ids
        assert ids == [0, *model.tokens(text)]
        assert tokenizer.decode(ids, skip_special_tokens=True) == text


@pytest.mark.parametrize("chat", AWKWARD_CHATS)
def test_the_chat_template_gives_the_tokens_of_prepare(model: Trained, chat: dict) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model.export("folder"))
    trained = [0, *model.prepared(chat)]
    messages, tools = chat["messages"], chat.get("tools")
    assert tokenizer.apply_chat_template(messages, tools).input_ids == trained
    prompt = tokenizer.apply_chat_template(messages[:-1], tools, add_generation_prompt=True)
    assert prompt.input_ids == trained[: len(prompt.input_ids)]
    assert tokenizer.decode(prompt.input_ids).endswith("\n\nAssistant:")


@pytest.mark.parametrize(
    ("name", "thinking", "opening"),
    [("g1", False, " <think></think>\n"), ("g1", True, " <think"), ("world", True, "")],
)
def test_a_release_is_prompted_in_its_own_style(
    byte_level: Trained, tmp_path: Path, name: str, thinking: bool, opening: str
) -> None:
    save_file(byte_level.weights(), tmp_path / f"rwkv7-{name}.safetensors")
    rwkvtrain("export", tmp_path / f"rwkv7-{name}.safetensors", "--output", tmp_path / "folder")
    prompt = AutoTokenizer.from_pretrained(tmp_path / "folder").apply_chat_template(
        [{"role": "user", "content": "a"}],
        add_generation_prompt=True,
        tokenize=False,
        thinking=thinking,
    )
    assert prompt == f"<|endoftext|>User: a\n\nAssistant:{opening}"


def test_a_reply_comes_back_whole_and_then_stops(model: Trained) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model.export("folder"))
    theirs = load(model.export("folder"))

    def answer(*texts: str) -> str:
        roles = ["user", "assistant", "user"]
        chat = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        ids = theirs.generate(**prompt, max_new_tokens=60)[0, prompt.input_ids.shape[1] :]
        return tokenizer.decode(ids)

    for question, reply in REPLIES.items():
        assert answer(question) == f" {reply}\n\nUser:<|endoftext|>"
        assert answer(question, reply, "Count.") == f" {REPLIES['Count.']}\n\n<|endoftext|>"


@pytest.mark.parametrize("form", ["shards", "pickle"])
def test_we_load_what_they_save(byte_level: Trained, form: str, tmp_path: Path) -> None:
    theirs = load(byte_level.export("folder"))
    folder = tmp_path / form
    if form == "shards":
        theirs.save_pretrained(folder, max_shard_size="500KB")
        assert len(list(folder.glob("*.safetensors"))) > 2
    else:
        theirs.config.save_pretrained(folder)
        torch.save(theirs.state_dict(), folder / "pytorch_model.bin")
    rwkvtrain("export", folder, "--output", tmp_path / "back.safetensors")
    back = load_file(tmp_path / "back.safetensors")
    for name, values in byte_level.weights().items():
        if name not in ("blocks.0.att.v0", "blocks.0.att.v1", "blocks.0.att.v2"):
            np.testing.assert_array_equal(back[name], values, name)
