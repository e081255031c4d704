import json
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from support.tensor_files import failures, held, random, refused, saved
from unscathed.comparison import compare_dumps
from unscathed.core import digest

STATE = {"a": random(2, 3), "b": random(5, dtype=torch.bfloat16), "empty": torch.zeros(0, 2)}
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


def written(path, header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def floats(count, start):
    return {"dtype": "F32", "shape": [count], "data_offsets": [start, start + 4 * count]}


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file({"a": STATE["a"], "b": torch.zeros(1)}, folder / SHARDS[0])
    save_file({"b": STATE["b"], "empty": STATE["empty"]}, folder / SHARDS[1])
    index = {"weight_map": {"a": SHARDS[0], "b": SHARDS[1], "empty": SHARDS[1]}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def test_it_equals_the_same_state_from_torch(tmp_path):
    save_file(STATE, tmp_path / "a.safetensors", metadata={"format": "pt", "author": "x"})
    assert compare_dumps(tmp_path / "a.safetensors", saved(tmp_path / "b.pt", STATE))


def test_metadata_that_both_sides_have_is_compared(tmp_path):
    for step in "12":
        save_file(STATE, tmp_path / step, metadata={"step": step})
    assert failures(tmp_path / "1", tmp_path / "2") == {"__metadata__.step": "different"}


def test_data_may_be_unaligned(tmp_path):
    x = np.arange(100, dtype=np.float32)
    header = {"odd": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}, "w": floats(100, 1)}
    assert held(written(tmp_path / "a", header, b"\7" + x.tobytes()))["w"] == digest(x)


def test_the_index_decides_which_copy_counts(model, tmp_path):
    assert compare_dumps(model, STATE)
    assert compare_dumps(model / "model.safetensors.index.json", saved(tmp_path / "b.pt", STATE))


@pytest.mark.parametrize("has_index", [True, False])
def test_an_absent_shard_is_named(model, has_index):
    (model / SHARDS[1]).unlink()
    if not has_index:
        (model / "model.safetensors.index.json").unlink()
    refused(model, f"{SHARDS[1]}, which is absent")


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"weight_map": {"c": SHARDS[0]}}, "places c in model-00001.*, which does not hold it"),
        ({"weight_map": {"a": f"../model/{SHARDS[0]}"}}, "names a shard outside its folder"),
        ({"weights": {}}, "not JSON with a weight_map"),
    ],
)
def test_a_wrong_index_is_refused(model, index, cause):
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    refused(model, cause, naming=model / "model.safetensors.index.json")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"w": floats(3, 0)}, "the data of w ends at offset 12, past the end at 8"),
        ({"w": floats(2, -4)}, "malformed offset"),
        ({"w": floats(2, 0), "v": floats(1, 4)}, "overlaps"),
        ({"w": floats(1, 0)}, "4 bytes belong to no tensor"),
        ({"w": {**floats(2, 0), "shape": [3]}}, r"w is F32\[3\], but has 8 bytes"),
        ({"w": {**floats(2, 0), "shape": [-2]}}, "negative"),
        ({"w": {**floats(2, 0), "shape": [2] + [1] * 64}}, "65 axes; the limit is 64"),
        (b'{"w": {}, "w": {}}', "gives a name twice"),
        (b'{"w": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_header_is_refused(tmp_path, header, cause):
    refused(written(tmp_path / "a.safetensors", header, bytes(8)), cause)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    save_file(STATE, path := tmp_path / "a.safetensors")
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        refused(path, "cut|empty")


@pytest.mark.scheduled_only
def test_a_tensor_over_4_gib_is_read_to_its_end(tmp_path):
    count = (1 << 30) + 1000
    for name, last in (("a", 1.0), ("b", 3.0)):
        # The file is sparse, so it takes no room.
        with written(tmp_path / name, {"w": floats(count, 0)}, b"").open("r+b") as file:
            file.seek(4 * count - 4, 2)
            file.write(struct.pack("<f", last))
    (found,) = compare_dumps(tmp_path / "a", tmp_path / "b").tensors
    assert (found.mismatched, found.max_abs, found.worst_index) == (1, 2, (count - 1,))


def test_a_tensor_that_the_index_does_not_list_is_compared(model):
    save_file({"a": STATE["a"], "extra": torch.ones(1)}, model / SHARDS[0])
    assert failures(model, {**STATE, "extra": torch.zeros(1)}) == {"extra": "different"}


@pytest.mark.parametrize("numbers", [(0, 1), (1, 2), (0, 1, 2), (1, 2, 3)])
def test_numbered_shards_count_from_0_or_1(tmp_path, numbers):
    paths = [tmp_path / f"model-{number:05}-of-00002.safetensors" for number in numbers]
    for number, path in zip(numbers, paths, strict=True):
        save_file({f"w{number}": STATE["a"]}, path)
    assert list(held(tmp_path)) == [f"w{number}" for number in numbers]
    paths[1].unlink()
    refused(tmp_path, f"{paths[1].name}, which is absent")
