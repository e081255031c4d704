"""Tokens and passwords reach no report and no manifest."""

import argparse
import json
import pathlib
import re
from collections import OrderedDict

import numpy as np
import pytest

from support.tensor_files import as_safetensors, filled, manifest_of, random, saved
from unscathed.comparison import assert_same, compare_dumps
from unscathed.comparison.diffing.report import json_lines
from unscathed.core import UnreadableError

X = random(2)
TOKENS = ("hf_" + "QrStUvWx12" * 3, "hf_" + "AbCdEfGh34" * 3)
# Nothing but their names gives these away.
PASSWORDS = ("walrus", "badger")
PINS = (730519, 284466)

ANYWHERE = {
    "a string": lambda s: {"a.pt": {"note": s}},
    "bytes": lambda s: {"a.pt": {"note": s[:30].encode()}},
    "a list": lambda s: {"a.pt": {"notes": [1, "it's", s, [s]]}},
    "a set": lambda s: {"a.pt": {"notes": {s, "x"}}},
    "a path": lambda s: {"a.pt": {"note": pathlib.PurePosixPath(s)}},
    "an array": lambda s: {"a.pt": {"note": np.array(s), "short": np.array([s[:30]], "S")}},
    "a key": lambda s: {"a.pt": OrderedDict([(s, X), ("b", X)])},
    "a url as a key": lambda s: {"a.pt": {f"https://me:{s}@host/data": 1}},
    "a file's name": lambda s: {f"{s}.txt": "x"},
    "metadata": lambda s: {"a.safetensors": as_safetensors({"w": X}, note=s)},
    "a hidden file": lambda s: {".saved": s},
    "a command": lambda s: {"run.sh": f"train --hub {s} --fast"},
    "a log's cell": lambda s: {"a.csv": f"step,note\n1,{s}"},
    "a log's title": lambda s: {"a.csv": f"run {s}\nstep,loss\n1,2"},
}
BY_NAME = {
    "a namespace": lambda s: {"a.pt": {"args": argparse.Namespace(hf_token=s, lr=1)}},
    "a parent": lambda s: {"a.pt": {"credentials": {"name": s}}},
    "arguments": lambda s: {"a.pt": {"argv": ["train.py", "--password", s]}},
    "json": lambda s: {"a.json": json.dumps({"lr": 1, "db_password": s})},
    "a json list": lambda s: {"a.json": json.dumps({"api_key": ["a", s]}, indent=1)},
    "yaml": lambda s: {"a.yaml": f"db:\n  password: my {s}\n"},
    "a yaml block": lambda s: {"a.yaml": f"secrets:\n  user: me\n  db: {s}\n"},
    "an env file": lambda s: {".env": f"export WANDB_API_KEY={s}\n"},
    "netrc": lambda s: {".netrc": f"machine a\npassword {s}\n"},
    "a url": lambda s: {"a.txt": f"postgres://me:{s}@host/db"},
    "a column": lambda s: {"users.csv": f"password,user\n{s},me\n"},
    "a file": lambda s: {"token": str(s)},
    "a log": lambda s: {"a.jsonl": json.dumps({"step": 1, "pin": s})},
}
CASES = [
    *(pytest.param(make, TOKENS, id=name) for name, make in (ANYWHERE | BY_NAME).items()),
    *(pytest.param(make, PASSWORDS, id=f"{name}, plain") for name, make in BY_NAME.items()),
    *(pytest.param(make, PINS, id=f"{name}, a number") for name, make in BY_NAME.items()),
]


@pytest.mark.parametrize(("make", "secrets"), CASES)
def test_a_secret_is_compared_but_never_shown_or_stored(tmp_path, make, secrets):
    a, b = (
        filled(tmp_path / side, {"net.pt": {"w": X}, **make(secret)})
        for side, secret in zip("ab", secrets, strict=True)
    )
    bare, manifest = (
        filled(tmp_path / "bare", {"net.pt": {"w": X}, "b.pt": {"n": 1}}),
        manifest_of(a),
    )
    assert compare_dumps(manifest, a)
    reports = [compare_dumps(*sides) for sides in ((a, b), (manifest, b), (a, bare))]
    assert not any(reports)
    texts = [manifest.read_text(), *map(str, reports), *("".join(json_lines(r)) for r in reports)]
    assert [text for text in texts for secret in secrets if str(secret)[-16:][:10] in text] == []


def test_a_manifest_holds_no_string_at_all(tmp_path):
    state = {"w": X, "optimizer": "adamw", "sizes": [1, 2], "modes": [1, "eager"], "lr": 0.5}
    values = json.loads(manifest_of(saved(tmp_path / "a.pt", state)).read_text())["values"]
    assert {value["name"]: value.get("value") for value in values} == {
        "lr": "0.5",
        "modes": None,
        "optimizer": None,
        "sizes": "[1, 2]",
    }


def test_plain_words_are_still_shown():
    (found,) = compare_dumps({"o": ["adamw", TOKENS[0]]}, {"o": ["sgd", TOKENS[0]]}).failures
    assert (found.baseline, found.target) == ("['adamw', '***']", "['sgd', '***']")


def test_an_error_does_not_quote_a_secret(tmp_path):
    log = filled(tmp_path, {"a.jsonl": f'{{"step": "{TOKENS[0]}", "x": 1}}\n' * 2}) / "a.jsonl"
    with pytest.raises(UnreadableError, match=r"has the step '\*\*\*' on line 1"):
        compare_dumps(log, log)


@pytest.mark.parametrize("command", ["::error::x", "##[error]x", "a\n::warning::x"])
def test_users_text_is_no_log_command_in_an_assertion_or_a_warning(tmp_path, command):
    with pytest.raises(AssertionError) as error:
        assert_same({command: 1}, {command: 2})
    with pytest.warns(UserWarning, match="Not compared") as caught:
        report = assert_same(filled(tmp_path, {"a.pt": {"w": X}, command: "x"}), {"w": X})
    for text in (str(error.value), str(caught[0].message), str(report)):
        assert not re.search(r"::error|::warning|##\[", text)
