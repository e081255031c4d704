import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

from support.pretrained import save_model
from unscathed.core.errors import UnscathedError
from unscathed.trainer.rollout import conversion
from unscathed.trainer.rollout.pretrained import WEIGHTS, PretrainedTokenizer, load_pretrained


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSCATHED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    save_model(tmp_path / "model", "llama")
    return tmp_path / "model"


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_converting_and_exporting_gives_the_original_back(tmp_path, family):
    original = dict(save_model(tmp_path / family, family).named_parameters())
    model = load_pretrained(str(tmp_path / family), None)
    converted = load_file(model.folder / WEIGHTS).items()
    back = dict(pair for item in converted for pair in conversion.exported(*item, model.shape))
    torch.testing.assert_close(back, original, rtol=0, atol=0)


def test_it_is_converted_once_and_again_when_its_source_changes(source, monkeypatch):
    first = load_pretrained(str(source), 2)
    assert (first.shape.layers, first.all_layers) == (2, 3)
    with monkeypatch.context() as patched:
        patched.delattr(conversion, "convert_checkpoint")
        assert load_pretrained(str(source), 2) == first
    save_model(source, "llama", rms_norm_eps=0.5)
    assert load_pretrained(str(source), 2).shape.norm_epsilon == 0.5


def test_a_conversion_that_is_killed_leaves_nothing_that_is_trusted(source, cache):
    script = """
import os, sys
from unscathed.trainer.rollout import pretrained
pretrained.shutil.copyfile = lambda *_: os.kill(os.getpid(), 9)
pretrained.load_pretrained(sys.argv[1], 2)
"""
    assert subprocess.run([sys.executable, "-c", script, source]).returncode == -9
    assert [path.name[:11] for path in cache.iterdir()] == [".converting"]
    assert load_pretrained(str(source), 2).folder.name.startswith("model-")


def test_a_cached_model_with_a_flipped_bit_is_converted_again(source):
    weights = load_pretrained(str(source), 2).folder / WEIGHTS
    good = weights.read_bytes()
    weights.write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    load_pretrained(str(source), 2)
    assert weights.read_bytes() == good


def test_a_tokenizer_neither_cuts_nor_pads_a_prompt(source):
    tokenizer = Tokenizer.from_file(path := str(source / "tokenizer.json"))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(path)
    ours = PretrainedTokenizer(load_pretrained(str(source), 2))
    assert ours.decode(ours.encode("2+9=", is_start=True)) == "2+9="


def _edit(**changes):
    def edit(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({**config, **changes}))

    return edit


def _first_shard(folder):
    return min(folder.glob("model-*"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_edit(model_type="gpt2"), "Use a Llama or a Qwen3"),
        (_edit(attention_bias=True), "asks for attention_bias"),
        (_edit(rope_parameters={"rope_type": "yarn"}), "this rope scaling"),
        (_edit(eos_token_id=16), "outside its vocabulary"),
        (_edit(hidden_size=64), "another shape"),
        (_edit(hidden_size=None), "not a model's configuration"),
        (lambda folder: (folder / "config.json").unlink(), "Cannot read"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: _first_shard(folder).unlink(), "holds model."),
        (lambda folder: _first_shard(folder).write_bytes(b"version https://git-lfs"), "damaged"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(source, cache, spoil, words):
    spoil(source)
    with pytest.raises(UnscathedError, match=words):
        load_pretrained(str(source), 2)
    assert list(cache.glob("*")) == []
