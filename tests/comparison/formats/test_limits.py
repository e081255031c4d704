import json
import pickle
import struct
import tempfile
import zipfile

import numpy as np
import pytest
import torch

from support.tensor_files import failures, held, refused, saved
from unscathed.comparison.formats import sources
from unscathed.comparison.formats.reading import read
from unscathed.core import UnreadableError, digest


def nested(depth):
    state = 1
    for _ in range(depth):
        state = {"a": state}
    return state


def test_nesting_is_read_up_to_the_limit(tmp_path):
    assert list(held(saved(tmp_path / "a.pt", nested(100))).values()) == ["1"]
    refused(saved(tmp_path / "b.pt", nested(101)), "nested more than 100 deep")


def test_a_pickle_too_deep_for_python_is_refused(tmp_path):
    (tmp_path / "a.pt").write_bytes(b"\x80\x02" + b"]" * 300_000 + b"a" * 299_999 + b".")
    refused(tmp_path / "a.pt", "nested more than 100 deep")


def test_folders_have_the_same_limit(tmp_path):
    tmp_path.joinpath(*"a" * 101).mkdir(parents=True)
    refused(tmp_path, "nested more than 100 deep")


@pytest.mark.parametrize("double", [lambda x: [x, x], lambda x: {"a": x, "b": x}])
def test_references_that_double_at_each_level_are_refused(tmp_path, double):
    state = 1
    for _ in range(60):
        state = double(state)
    (tmp_path / "a.pt").write_bytes(pickle.dumps(state))
    refused(tmp_path / "a.pt", "expands past the limit for names and plain values")


def test_a_view_of_terabytes_is_refused(tmp_path):
    refused(saved(tmp_path / "a.pt", torch.ones(1).expand(1 << 40)), "repeat their elements")


def test_a_header_that_claims_gigabytes_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack("<Q", 1 << 33) + b"{}")
    refused(tmp_path / "a", "the limit is 100 MiB")


@pytest.mark.parametrize(
    ("claimed", "cause"),
    [(0xF0000000, "expands past the limit for compressed data"), (128, "cut or damaged")],
)
def test_a_compressed_member_is_held_to_its_stated_size(tmp_path, claimed, cause):
    np.savez_compressed(tmp_path / "a.npz", w=np.zeros(1000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, claimed)
    (tmp_path / "a.npz").write_bytes(data)
    refused(tmp_path / "a.npz", cause)


def test_a_compressed_pickle_has_a_tighter_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", b"]" * (10 << 20))
    refused(tmp_path / "a.pt", "expands past the limit for a compressed pickle")


def test_large_compressed_data_goes_through_a_temporary_file(tmp_path, monkeypatch):
    x = np.arange(100_000)
    np.savez_compressed(tmp_path / "a.npz", w=x)
    monkeypatch.setattr(sources, "_COMPUTED_IN_MEMORY", 0)
    assert held(tmp_path / "a.npz") == {"w": digest(x)}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    refused(tmp_path / "a.npz", "Set TMPDIR to a folder with room")


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path):
    (entry,) = read(str(saved(tmp_path / "a.pt", torch.ones(3)))).entries
    sources.close_files()
    saved(tmp_path / "a.pt", torch.ones(300))
    with pytest.raises(UnreadableError, match="changed while it was being read"):
        entry.item.view()


def test_a_billion_layers_are_not_unstacked(tmp_path):
    stacked = saved(tmp_path / "a.pt", {"layers.w": torch.ones(1).expand(10**9)})
    assert len(failures(stacked, {"layers.0.w": torch.ones(())})) == 2


def test_shapes_in_manifests_cause_no_work(tmp_path):
    for side in "12":
        tensors = [
            {"name": str(n), "dtype": "float64", "shape": [2**33 - n], "digest": side * 32}
            for n in range(1000)
        ]
        (tmp_path / side).write_text(json.dumps({"tensors": tensors}))
    assert len(failures(tmp_path / "1", tmp_path / "2")) == 1000
