import re

import pytest

from unscathed.core.errors import UnreadableError
from unscathed.harness.checking.job_file import load_job

CLEAN = """\
contract: lossy
command: [python, train.py, --lr, 1e-3, --flag, no, {out}]
restart_command: python train.py --name 'a b' {out}
replicas:
  - env: {ID: 010}
  - command: other {replica}
env:
  ADDRESS: 127.0.0.1:{port:store}
services:
  - command: serve {port:store}
    ready:
      port: store
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path)

    return load


def test_values_stay_as_typed(load, tmp_path):
    job = load(CLEAN)
    first, second = job.replicas
    assert first.command == ("python", "train.py", "--lr", "1e-3", "--flag", "no", "{out}")
    assert (first.env, second.command) == ({"ID": "010"}, ("other", "{replica}"))
    assert second.restart_command == ("python", "train.py", "--name", "a b", "{out}")
    assert (job.services[0].ready_port, job.folder) == ("store", str(tmp_path))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("contract: lossy", "Contract: LOSSY").replace("restart_c", "Restart-C"),
        CLEAN.replace("port: store", "port: {port:store}"),
    ],
    ids=["mark", "utf-16", "crlf", "blanks", "case", "placeholder"],
)
def test_a_file_as_people_save_it_reads_the_same(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("- a", "line 1: this should be lines of `key: value`"),
        ("env: {A: b}", "`command` is missing"),
        ("command: a\ncomand: b", "line 2: Unknown key 'comand'. Did you mean 'command'?"),
        ("command: a\nCommand: b", "given twice"),
        ("command: a 'b", "no closing quotation"),
        ("command: a && b", "no shell reads"),
        ("command: a\nreplicas: 1000", "from 1 to 64"),
        ("command: a\nreplicas: []", "from 1 to 64"),
        ("command: a\ncontract: loose", "Unknown contract"),
        ("command: [[a]]", "a single value"),
        ("command: &a [*a]", "a single value"),
        ("command: a\n\tenv: b", "line 2: this is not valid YAML"),
        ("command: a\nservices: [{command: b, ready: {port: 80}}]", "NAME of a {port:NAME}"),
        ("command: " + "[" * 5000, "nested deeper"),
        ("#" * 70_000, "over the limit"),
        (b"command: caf\xe9", "not UTF-8"),
    ],
    ids=range(17),
)
def test_a_mistake_is_named(load, content, words):
    with pytest.raises(UnreadableError, match=re.escape(words)):
        load(content)


def test_a_tag_runs_no_code(load, tmp_path):
    job = load(f"command: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert job.replicas[0].command == (f"{tmp_path}/made",)
    assert not (tmp_path / "made").exists()
