import io

import ml_dtypes
import numpy as np
import pytest

from support.tensor_files import failures, held, refused, saved, statuses
from unscathed.comparison import compare_dumps
from unscathed.core import digest

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(">f4")], ids=["C", "F", "big"])
def test_order_and_endianness_change_nothing(tmp_path, array, version):
    with open(tmp_path / "w.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert held(tmp_path / "w.npy") == {"w": digest(X)}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members_are_named(tmp_path, save):
    save(tmp_path / "a.npz", w=X, step=np.int64(3), note="hello", extra={"lr": 0.1})
    assert held(tmp_path / "a.npz") == {
        "extra.lr": "0.1",
        "note": "'hello'",
        "step": digest(np.array(3)),
        "w": digest(X),
    }


def test_a_lone_array_pairs_with_the_other_side_whatever_its_name(tmp_path):
    np.save(tmp_path / "old.npy", X)
    np.save(tmp_path / "new.npy", X)
    assert compare_dumps(tmp_path / "old.npy", tmp_path / "new.npy")
    assert statuses(tmp_path / "old.npy", saved(tmp_path / "b.pt", {"w": X})) == {"w": "identical"}


def test_bfloat16_is_read_with_a_warning_since_its_dtype_is_lost(tmp_path):
    np.save(tmp_path / "w.npy", X.astype(ml_dtypes.bfloat16))
    report = compare_dumps(tmp_path / "w.npy", X.astype(ml_dtypes.bfloat16))
    assert report
    assert "read as bfloat16" in report.warnings[0]


def test_records_are_compared_as_bytes(tmp_path):
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        np.savez(tmp_path / name, r=np.array([(value, 0.5)] * 9, [("n", "i4"), ("x", "f8")]))
    assert failures(tmp_path / "a.npz", tmp_path / "b.npz") == {}
    assert failures(tmp_path / "a.npz", tmp_path / "c.npz") == {"r": "different"}


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, name):
    (np.save if name.endswith("y") else np.savez_compressed)(tmp_path / name, X)
    data = (tmp_path / name).read_bytes()
    for size in range(len(data)):
        (tmp_path / name).write_bytes(data[:size])
        refused(tmp_path / name, "cut|empty")


def test_a_header_is_never_evaluated(tmp_path):
    header = f"open({str(tmp_path / 'sprung')!r}, 'w')".encode()
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header)
    refused(tmp_path / "a.npy", "header is not a plain dict")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("array", [X, np.array([{"a": 1}])], ids=["numbers", "objects"])
@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_file_that_was_saved_to_twice_is_refused(tmp_path, array, save):
    save(once := io.BytesIO(), array)
    (tmp_path / "a").write_bytes(once.getvalue() * 2)
    refused(tmp_path / "a", "of data|after its first object|several zip archives")
