import json

import numpy as np
import pytest
import torch

from support.tensor_files import failures, manifest_of, random, refused, saved, statuses
from unscathed.comparison import compare_dumps
from unscathed.core import digest

STATE = {"w": random(500, 500), "step": 3, "text": "x" * 1000, "blob": bytes(1000), "lr": 0.1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_stands_in_on_either_side(tmp_path, encoding):
    file = saved(tmp_path / "a.pt", STATE)
    manifest = manifest_of(file, encoding)
    for sides in ((file, manifest), (manifest, file), (manifest, manifest)):
        assert statuses(*sides) == dict.fromkeys(STATE, "identical")
    assert manifest.stat().st_size < 3000


@pytest.mark.parametrize(
    ("name", "value", "status"),
    [
        ("w", STATE["w"].T, "different"),
        ("w", STATE["w"].flatten(), "shape_mismatch"),
        ("w", STATE["w"].view(torch.int32), "dtype_mismatch"),
        ("step", 4, "different"),
        ("text", "x" * 999 + "y", "different"),
        ("blob", bytes(999) + b"y", "different"),
        ("new", 1, "missing_in_baseline"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_any_change_shows_through_a_manifest(tmp_path, name, value, status):
    manifest = manifest_of(saved(tmp_path / "a.pt", STATE))
    other = saved(tmp_path / "b.pt", {**STATE, name: value})
    assert failures(manifest, other) == failures(manifest, manifest_of(other)) == {name: status}


def test_a_rule_cannot_pass_digests_that_differ(tmp_path):
    manifest = manifest_of(saved(tmp_path / "a.pt", {"w": torch.ones(3)}))
    (found,) = compare_dumps(manifest, {"w": torch.zeros(3)}, rules={".*": "rel <= 2"}).failures
    assert found.pattern == "all zeros in the target"
    assert "a rule needs the values" in found.detail


def test_what_could_not_be_read_stays_a_failure(tmp_path):
    manifest = manifest_of(saved(tmp_path / "a.pt", {"w": torch.ones(3, device="meta"), "n": 1}))
    assert failures(manifest, manifest) == {"w": "unreadable"}


def test_format_1_opens(tmp_path):
    (tmp_path / "m.json").write_text(
        """{"format": 1, "stem": "a", "bare": false,
        "tensors": [{"name": "w", "dtype": "int64", "shape": [3], "digest": "DIGEST"}],
        "values": [{"name": "step", "kind": "int", "value": "3"}],
        "unreadable": [], "other_files": [], "warnings": []}""".replace(
            "DIGEST", digest(np.arange(3))
        )
    )
    assert compare_dumps(tmp_path / "m.json", {"w": np.arange(3), "step": 3})


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"format": 3, "tensors": []}, "format 3; this release reads 1 and 2"),
        ({"format": 1, "tensors": []}, "holds no tensors"),
        ({"tensors": [{"name": "w", "dtype": "int8", "shape": [1]}]}, "w lacks a digest"),
    ],
)
def test_a_wrong_manifest_is_refused(tmp_path, document, cause):
    (tmp_path / "m.json").write_text(json.dumps(document))
    refused(tmp_path / "m.json", cause)


def test_a_cut_manifest_is_refused(tmp_path):
    manifest = manifest_of(saved(tmp_path / "a.pt", STATE))
    manifest.write_text(manifest.read_text()[:200])
    refused(manifest, "is cut or damaged")
