"""A manifest of format 1 equals what it was made from, though that is now read more fully.

`manifests_of_format_1.json` holds what commit 0469d96 printed for each of these folders.
"""

import io
import json
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support.tensor_files import (
    as_distributed,
    as_safetensors,
    failures,
    filled,
    link_to,
    manifest_of,
)
from unscathed.comparison import compare_dumps

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.arange(6.0).view(2, 3)
FLOAT4 = X.byte().view(torch.float4_e2m1fn_x2)
RECORDS = np.arange(32, dtype="u1").view(np.dtype([("a", "i1"), ("b", "i8")], align=True))
ARRAYS = {
    "records": RECORDS,
    "strings": np.asfortranarray([["a", "b"], ["c", "d"]], ">U1"),
    "turned": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
}
STATE = OrderedDict(w=nn.Parameter(X), b=nn.Buffer(X.clone()), none={}, token="abc", n=3)
STATE.epoch = 2
ORIGINS = '{"w": {"saved_offsets": [%d, 0]}}'

NEW_FACTS = {
    "traits": {"net.pt": STATE},
    "other files": {
        "1/net.pt": {"w": X},
        ".ema.pt": {"w": X},
        ".unfinished/__0_0.distcp": "x",
        "latest": link_to("1"),
        "vocab.txt": "\n a\r\nb\n",
        "long.txt": " x" * 200,
        "README.md": "x",
        "train.log": "step,loss\n1,2\n",
    },
    "a title": {"log.csv": "Run 7\n,step,loss\n5,1,2\n"},
    "tied": {"net.safetensors": as_safetensors({"a.w": X}, **{"b.w": "a.w"})},
}
NEW_READINGS = {
    "float4": {"net.safetensors": as_safetensors({"w": FLOAT4})},
    "distributed": {"net": as_distributed({"w": FLOAT4, "io": io.BytesIO(b"x")})},
    "numpy": {"a.pkl": pickle.dumps(ARRAYS, 5), "b.npz": lambda path: np.savez(path, **ARRAYS)},
    "shards": {
        f"shard-0000{n + 1}-model-00001-of-00001.safetensors": as_safetensors(
            {"w": X[n : n + 1]}, DCP_SHARDING_INFO=ORIGINS % n, DCP_VERSION="1.0"
        )
        for n in (0, 1)
    },
}


@pytest.fixture
def sides(tmp_path):
    def make(case):
        manifests = json.loads(Path(__file__).with_name("manifests_of_format_1.json").read_text())
        (tmp_path / "old.json").write_text(json.dumps(manifests[case]))
        return tmp_path / "old.json", filled(tmp_path / "new", (NEW_FACTS | NEW_READINGS)[case])

    return make


@pytest.mark.parametrize("case", NEW_FACTS | NEW_READINGS)
def test_it_equals_its_folder_and_says_what_it_does_not_cover(sides, case):
    manifest, folder = sides(case)
    assert failures(manifest, folder) == failures(folder, manifest) == {}
    assert "format 1 does not cover" in compare_dumps(manifest, folder).warnings[-1]


@pytest.mark.parametrize("case", NEW_FACTS)
def test_it_equals_a_manifest_of_today(sides, case):
    manifest, folder = sides(case)
    assert failures(manifest, manifest_of(folder)) == {}
    assert failures(manifest_of(manifest), folder) == {}


def test_what_it_recorded_still_counts(sides):
    manifest, folder = sides("other files")
    (folder / "long.txt").unlink()
    (folder / "vocab.txt").write_text("a\nc")
    assert failures(manifest, folder) == {"long.txt": "missing_in_target", "vocab.txt": "different"}


def test_a_secret_in_it_is_not_shown(sides):
    manifest, _ = sides("traits")
    (found,) = compare_dumps(manifest, {**STATE, "token": "xyz"}, include="token").failures
    assert (found.baseline, found.target) == ("***", "***")
