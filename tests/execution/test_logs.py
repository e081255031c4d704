import pytest

from support.jobs import python, run_phase
from unscathed.core.secrets import Secrets
from unscathed.execution.logs import KEPT_AT_EACH_END, Log


@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("piece", [1001, 1 << 16])
def test_no_cut_lets_part_of_a_secret_through(tmp_path, ending, piece):
    text = (b"FAKE-qq-secret." + ending) * (KEPT_AT_EACH_END // 2)
    log = Log(path := tmp_path / "log", Secrets(["FAKE-qq-secret"]))
    for at in range(0, len(text), piece):
        log.write(text[at : at + piece])
    log.close()
    start, gap, end = path.read_bytes().partition(b"[unscathed left out")
    assert gap
    assert set(start + end.partition(b"]")[2]) == set(b"*.\n")


def test_a_short_log_is_kept_as_it_was(tmp_path):
    text = b"\xff\r\n" * (KEPT_AT_EACH_END // 2) + b"no end of line"
    log = Log(path := tmp_path / "log", Secrets())
    for at in range(0, len(text), 4096):
        log.write(text[at : at + 4096])
    log.close()
    assert path.read_bytes() == text


def test_a_scenario_s_record_and_log_hold_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "FAKE-inherited")
    script = """
    import os, sys
    from unscathed import probe
    print(os.environ["HUB_TOKEN"], sys.argv[2], "x" * 9_000_000)
    probe.begin_step(0)
    probe.state("other", {"config": {"names": ["FAKE-state"], "hub": "FAKE-state"}})
    probe.commit()
    """
    assert run_phase(python(script, "--password", "FAKE-flag"), tmp_path).finished
    stored = [path.read_bytes() for path in tmp_path.rglob("*.*")]
    assert b"config/hub" in b"".join(stored)
    assert [len(text) for text in stored if b"FAKE" in text or len(text) > 600_000] == []
