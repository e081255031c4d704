import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import unscathed.core
from support.jobs import events, python, run_phase
from unscathed import probe
from unscathed.core import UsageError, digest, wire
from unscathed.core.record.plan import PlannedPhase
from unscathed.core.secrets import digest_of_text
from unscathed.execution.recording.collector import Collector
from unscathed.faults import Fault
from unscathed.modes import FTTestMode
from unscathed.probe import _session


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Attach this process to a real collector. Call the fixture for the entries so far."""
    (tmp_path / "events").mkdir()
    phase = PlannedPhase(name="p", first_step=0, end_step=9, dump_steps=(0,))
    collector = Collector(tmp_path, FTTestMode(dp=2, tp=2), phase, lambda _: None, "127.0.0.1")
    monkeypatch.setenv(wire.PROBE_VARIABLE, str(collector.endpoint))
    monkeypatch.setattr(_session, "_session", None)

    def entries(step=0):
        probe.flush()
        reports = [e for e in events(tmp_path, "evidence") if e["step"] == step]
        return {f"{e['part']}/{e['name']}": e for report in reports for e in report["entries"]}

    with contextlib.closing(collector):
        yield entries


def test_outside_the_harness_nothing_happens():
    probe.begin_step(0)
    probe.state("no such part", {"x": object()})
    probe.point("no such point")
    with probe.saving(1):
        probe.commit()
    assert list(probe.take_actions(0)) == []
    assert probe.next_action(0) is None


def test_rank_counts_through_the_cells(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    probe.begin_step(0)
    probe.metric("loss", float("nan"))
    probe.commit()
    (report,), (commit,) = events(tmp_path, "evidence"), events(tmp_path, "commit")
    assert (report["cell"], report["rank"], report["metrics"]) == (1, 1, [["loss", "nan"]])
    assert report["seq"] < commit["seq"]
    assert commit["cells"] == [0, 1]


def test_plain_values_are_flattened_without_losing_a_bit(recorded):
    probe.begin_step(0)
    probe.state("other", {"a": {0: 0.1 + 0.2, "0": (1, 2)}, "b": [{"c": -0.0}], "d": {2, 1}})
    assert {name: entry["value"] for name, entry in recorded().items()} == {
        "other/a/0": "0.30000000000000004",
        "other/a/0#2": "[1, 2]",
        "other/b/0/c": "-0.0",
        "other/d": "[1, 2]",
    }


def test_misuse_is_explained(recorded):
    with pytest.raises(UsageError, match=r"Call probe\.begin_step"):
        probe.metric("loss", 1)
    probe.begin_step(0)
    with pytest.raises(UsageError, match="Did you mean 'forward'"):
        probe.point("forwards")
    with pytest.raises(UsageError, match="is a object, which the probe cannot compare"):
        probe.state("other", {"x": object()})
    endless = []
    endless.append(endless)
    with pytest.raises(UsageError, match="nested more than 32 deep"):
        probe.state("other", {"x": endless})
    probe.state("wieghts", {"x": 1})
    with pytest.raises(UsageError, match="Input should be 'weights'"):
        probe.flush()


def test_a_dump_is_real_safetensors_with_the_tensors_as_they_were(recorded, tmp_path):
    torch = pytest.importorskip("torch")
    load_file = pytest.importorskip("safetensors.torch").load_file
    tensors = {
        "transposed": torch.arange(6.0).view(2, 3).T,
        "scalar": torch.tensor(3, dtype=torch.bfloat16),
        "empty": torch.empty(0, 4),
    }
    expected = {f"weights/{name}": digest(tensor) for name, tensor in tensors.items()}
    for step in (0, 1):
        probe.begin_step(step)
        probe.state("weights", tensors)
        tensors["scalar"] += 1
    assert {name: entry["digest"] for name, entry in recorded().items()} == expected
    (dump,) = tmp_path.glob("dumps/**/*.safetensors")
    assert {name: digest(tensor) for name, tensor in load_file(dump).items()} == expected


def test_tracked_objects_are_read_live_at_each_step_and_left_unchanged(recorded):
    torch = pytest.importorskip("torch")
    model = torch.nn.BatchNorm1d(2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    tracked = {"m": model, "o": optimizer, "s": scheduler, "r": random, "e": {"decay": 0.9}}
    for name, source in {**tracked, "g": torch.Generator()}.items():
        probe.track(name, source)
    probe.begin_step(0)
    assert not optimizer.state
    model(torch.rand(4, 2)).sum().backward()
    probe.gradients()
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.25
    probe.finish(1)
    before, after = recorded(0), recorded(1)
    parts = {"weights", "buffers", "optimizer", "lr", "scheduler", "rng", "other", "gradients"}
    assert {entry["part"] for entry in before.values()} == parts
    assert [step["lr/o.group0"]["value"] for step in (before, after)] == ["0.5", "0.25"]
    assert before["weights/m.bias"]["digest"] != after["weights/m.bias"]["digest"]
    assert "optimizer/o.group0.param1/exp_avg" in after.keys() - before.keys()
    assert after["rng/g"]["scope"] == "rank"


def test_the_probe_strikes_and_digests_with_the_standard_library_alone(tmp_path):
    # Without site-packages, and with a folder of links to just the probe's own packages.
    guest = tmp_path / "guest" / "unscathed"
    for package in ("core", "faults", "probe", "profiler"):
        (guest / package).mkdir(parents=True)
        for folder in set(sys.modules[f"unscathed.{package}"].__path__):
            for file in Path(folder).iterdir():
                if not file.name.startswith(("__pycache__", "_native")):
                    (guest / package / file.name).symlink_to(file)
    script = """
        import ctypes, importlib.util, sys
        sys.path.insert(0, sys.argv[1])
        assert importlib.util.find_spec("numpy") is None
        from unscathed import probe
        from unscathed.core.cabi import digest_memory
        probe.begin_step(0)
        data = ctypes.create_string_buffer(b"abc")
        probe.state("other", {"digest": digest_memory(ctypes.addressof(data), "uint8", [3])})
        probe.point("forward")
        probe.commit()
    """
    command = [sys.executable, "-I", "-S", *python(script, guest.parent)[1:]]
    ending = run_phase(command, tmp_path / "run", [Fault("kill", step=0, point="forward")])
    assert ending.finished, ending.message
    assert len(events(tmp_path / "run", "fired")) == 1
    expected = digest(unscathed.core.TensorView(b"abc", "uint8", [3]))
    [entry] = events(tmp_path / "run", "evidence")[0]["entries"]
    assert entry["value"] == digest_of_text(repr(expected))


def test_a_forked_child_has_a_conversation_of_its_own(recorded, tmp_path):
    script = """
        import os
        from unscathed import probe
        probe.resumed(0)
        child = os.fork()
        probe.resumed(0)
        os.waitpid(child, 0) if child else os._exit(0)
    """
    subprocess.run(python(script), check=True, env=os.environ)
    assert len(list(tmp_path.glob("events/process-*"))) == 2
