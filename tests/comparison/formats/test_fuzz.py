"""A damaged file gives a verdict or an error of ours, and never a pass that its library refutes."""

import argparse
import collections
import contextlib
import random
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from support.sglang_dump import Dump
from support.tensor_files import held, saved
from unscathed.comparison import compare_dumps
from unscathed.comparison.diffing.report import json_lines
from unscathed.comparison.diffing.rules import read_rules
from unscathed.comparison.formats.manifest import manifest_lines
from unscathed.comparison.sides.reading import digest_side
from unscathed.core import UnscathedError, digest

pytestmark = [pytest.mark.fuzz, pytest.mark.filterwarnings("ignore")]

X = torch.arange(12.0).view(3, 4)
TENSORS = {"w": X.T.contiguous(), "n": X[0].long(), "empty": X[:0].half()}
ARRAYS = {name: tensor.numpy() for name, tensor in TENSORS.items()}
MIXED = {
    "views": [X.T, X[1:], torch.complex(X, X).conj(), torch.nn.Parameter(X.bfloat16())],
    "kinds": (X.to(torch.float8_e5m2), X.to_sparse(), np.eye(2), np.float32(1), np.array(["a"])),
    "more": (collections.Counter(a=1), np.timedelta64(1, "s")),
    "args": argparse.Namespace(lr=0.1, names={"a"}, size=X.shape, raw=b"\xff", z=1j),
}
TOKEN = re.compile(rb'"[^"]*"|\[[^][]*\]|[\w.]+')
NUMBERS = [0, 1, 2, 127, 255, 2**15, 2**31 - 1, 2**32 - 1, 2**40, 2**63, 2**64 - 1]
WORDS = [b"-1", b"0", b"1e999", b"9" * 30, b"null", b"true", b"[]", b"{}", b'""', b"[[1]]", b"\xff"]


def damaged(data, chance):
    """Most changes keep the length, since any other is caught by the first offset."""
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        at, other = chance.randrange(len(data)), chance.randrange(len(data))
        size, kind = chance.choice([1, 1, 2, 4, 8]), chance.randrange(8)
        if kind < 2:
            data[at] ^= 1 << chance.randrange(8)
        elif kind == 2:
            data[at] = chance.choice([(data[at] + 1) % 256, (data[at] - 1) % 256, data[other]])
        elif kind == 3:
            data[at : at + size] = chance.choice(NUMBERS).to_bytes(8, "little")[:size]
        elif kind == 4:
            data[at : at + size] = data[other : other + size]
        elif kind == 5 or not (tokens := list(TOKEN.finditer(data))):
            data[at + 1 : at + size] = data[other : other + chance.randrange(20)]
        else:
            old, new = chance.choice(tokens), chance.choice([*WORDS, chance.choice(tokens)[0]])
            data[old.start() : old.end()] = new.ljust(len(old[0]))
    return bytes(data)


@pytest.fixture
def fuzz(request, tmp_path):
    """Yields a copy of a file or folder again and again, each time with one file damaged."""
    chance = random.Random(f"{request.config.getoption('--seed')} {request.node.name}")

    def copies(original, files="*"):
        copy = tmp_path / "damaged" / original.name
        copy.parent.mkdir()
        (shutil.copytree if original.is_dir() else shutil.copy)(original, copy)
        victims = sorted(copy.glob(files)) if copy.is_dir() else [copy]
        # A folder takes several times as long to read as a file.
        rounds = request.config.getoption("--rounds")
        for _ in range(max(rounds // 5, 20) if copy.is_dir() else rounds):
            whole = (victim := chance.choice(victims)).read_bytes()
            victim.write_bytes(damaged(whole, chance))
            yield copy
            victim.write_bytes(whole)

    return copies


def passing(original, copies):
    """The copies that pass for the original. Any error but ours fails the test."""
    assert compare_dumps(original, original)
    caught = 0
    for copy in copies:
        report = None
        with contextlib.suppress(UnscathedError):
            report = compare_dumps(original, copy)
            assert str(report).startswith(report.verdict.upper())
            assert list(json_lines(report))
            assert list(manifest_lines(digest_side(str(copy))))
        caught += not report
        if report:
            yield copy
    assert caught


def survive(original, fuzz, files="*"):
    """Where no library is safe to ask, a copy that passes must at least have equal digests."""
    expected = held(original)
    for copy in passing(original, fuzz(original, files)):
        assert set(held(copy).values()) == set(expected.values())


LIBRARIES = {
    "a.safetensors": (
        lambda p: safetensors.torch.save_file(TENSORS, p),
        safetensors.torch.load_file,
    ),
    "a.pt": (lambda p: saved(p, TENSORS), torch.load),
    "legacy.pt": (lambda p: saved(p, TENSORS, _use_new_zipfile_serialization=False), torch.load),
    "a.npy": (lambda p: np.save(p, X.T.numpy().astype(">f4")), lambda p: {"": np.load(p) + 0}),
    "a.npz": (lambda p: np.savez(p, **ARRAYS), lambda p: dict(np.load(p))),
    "deflated.npz": (lambda p: np.savez_compressed(p, **ARRAYS), lambda p: dict(np.load(p))),
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_copy_that_passes_loads_equal_if_it_loads(fuzz, tmp_path, name):
    save, load = LIBRARIES[name]
    save(original := tmp_path / name)
    expected = {key: digest(value) for key, value in load(original).items()}
    for copy in passing(original, fuzz(original)):
        try:
            found = load(copy)
        except Exception:
            continue
        assert {key: digest(value) for key, value in found.items()} == expected


@pytest.mark.parametrize("protocol", [2, 4])
def test_pickled_objects(fuzz, tmp_path, protocol):
    original = saved(tmp_path / "a.pt", MIXED, pickle_protocol=protocol)
    survive(original, fuzz)


@pytest.mark.parametrize(
    ("kind", "files"),
    [("dcp", ".metadata"), ("zstd", "*.distcp"), ("megatron", "*"), ("dtensor", "*")],
)
def test_sharded_checkpoints(fuzz, sharded, kind, files):
    survive(sharded[2] / kind, fuzz, files)


def test_sglang_dumps(fuzz, tmp_path):
    dump = Dump(tmp_path / "dump", cp=2, tp=2)
    dump.add("cu_seqlens_q", torch.tensor([0, 4, 8]))
    survive(dump.add("h", X.T, "t[cp:zigzag] h[tp:partial] # ep:replicated"), fuzz)


TEXTS = {
    "a.jsonl": '{"step": 0, "loss": 1.5, "lr": {"a": [1, null]}}\n{"step": 1, "note": "x"}\n',
    "a.json": '{"epoch": 1,\n"log_history": [{"step": 0, "loss": 1.5}, {"step": 1, "a": [2]}]}',
    "a.csv": 'step;loss;note\n0;1,5;"a;b"\n1;nan;true\n',
}


@pytest.mark.parametrize("name", TEXTS)
def test_logs(fuzz, tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name])
    survive(tmp_path / name, fuzz)


def test_manifests(fuzz, tmp_path):
    lines = manifest_lines(digest_side(str(saved(tmp_path / "a.pt", {**TENSORS, "lr": [0.1]}))))
    (tmp_path / "a.json").write_text("\n".join(lines))
    survive(tmp_path / "a.json", fuzz)


def test_indexes(fuzz, tmp_path):
    saved(tmp_path / "model/part.bin", {"w": X, "v": X})
    (tmp_path / "model/a.index.json").write_text('{"weight_map": {"w": "part.bin"}}')
    survive(tmp_path / "model", fuzz, "*.json")


def test_rules(fuzz, tmp_path):
    (tmp_path / "rules").write_text("'w|n' (rel < 1e-3 or max_ulp == 2) and allclose(0, atol=.1)")
    refusals = []
    for copy in fuzz(tmp_path / "rules"):
        try:
            read_rules(copy)
        except UnscathedError as error:
            refusals.append(str(error))
    assert refusals
    assert all(str(copy) in refusal for refusal in refusals)
