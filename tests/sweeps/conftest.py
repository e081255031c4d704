import pytest

from sweeps.samples import CONFIGS, RUNNERS


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The current folder, with a.yaml and runners.yaml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("UNSCATHED_SWEEP_DEVICE", raising=False)
    (tmp_path / "a.yaml").write_text(CONFIGS)
    (tmp_path / "runners.yaml").write_text(RUNNERS)
    return tmp_path
