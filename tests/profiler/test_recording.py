import gc
import json
import subprocess
import sys
import threading
import time
import types

import pytest

from unscathed.profiler import Profiler
from unscathed.profiler.recording import clocks, recorder, writer
from unscathed.profiler.recording.timers import MARKS_HELD


class FakeCuda:
    """A device that does its work only when the test says so."""

    def __init__(self):
        self.now_ms, self.done_ms, self.made = 0, -1, 0

    def is_initialized(self):
        return True

    def current_stream(self):
        return None

    def is_current_stream_capturing(self):
        return False

    def Event(self, enable_timing):
        self.made += 1
        event = types.SimpleNamespace()
        event.record = lambda stream: setattr(event, "at", self.now_ms)
        event.query = lambda: event.at <= self.done_ms
        event.elapsed_time = lambda later: later.at - event.at
        return event


@pytest.fixture
def records():
    return []


@pytest.fixture
def profiler(records):
    profiler = Profiler(records.append, cell=3, rank=1)
    yield profiler
    profiler.close()


@pytest.fixture
def spend(monkeypatch):
    """Moves a clock that otherwise stands still."""
    now = [0.0]
    monkeypatch.setattr(clocks.WallClock, "read", staticmethod(lambda: now[0]))
    monkeypatch.setattr(recorder.Recorder, "_choose_clock", lambda _: clocks.WallClock())
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.cuda", FakeCuda())
    return sys.modules["torch.cuda"]


def test_time_belongs_to_the_innermost_stage(spend, profiler, records):
    profiler.begin_step(7)
    spend(1)
    with profiler.stage("forward"):
        spend(2)
        with profiler.communication("tp"):
            spend(4)
        spend(8)
    profiler.work([3, 4])
    profiler.close()
    (record,) = records
    assert (record["cell"], record["rank"], record["step"], record["seconds"]) == (3, 1, 7, 15)
    assert (record["stages"], record["groups"]) == ({"other": 1, "forward": 10}, {"tp": 4})
    assert (record["tokens"], record["squares"]) == (7, 25)


def test_the_jobs_exception_passes_through_and_closes_the_stages_within(spend, profiler, records):
    def fail():
        with profiler.stage("forward"):
            profiler.stage("never stopped").__enter__()
            spend(1)
            raise KeyError

    profiler.begin_step(0)
    with pytest.raises(KeyError):
        fail()
    spend(2)
    profiler.stage("never started").__exit__(None, None, None)
    profiler.close()
    assert records[0]["stages"] == {"never stopped": 1, "other": 2}


def test_a_collection_is_recorded_apart(spend, profiler, records):
    class Garbage:
        def __del__(self):
            spend(5)

    profiler.begin_step(0)
    with profiler.stage("forward"):
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        gc.collect()
        spend(1)
    profiler.close()
    assert records[0]["stages"] == {"gc": 5, "forward": 1}


def test_a_long_step_keeps_its_totals_and_counts_the_marks_that_it_drops(spend, profiler, records):
    gc.collect()
    profiler.begin_step(0)
    with profiler.stage("backward"):
        for _ in range(10 * MARKS_HELD):
            with profiler.stage("layer"):
                spend(1)
            spend(2)
    profiler.close()
    assert records[0]["stages"] == {"layer": 10 * MARKS_HELD, "backward": 20 * MARKS_HELD}
    assert records[0]["dropped"]["marks"] >= 19 * MARKS_HELD
    assert len(json.dumps(records[0])) < 16_000


def test_another_threads_stage_is_not_the_steps(spend, profiler, records):
    profiler.begin_step(0)
    with profiler.stage("forward"):
        thread = threading.Thread(target=lambda: profiler.stage("data").__enter__())
        thread.start()
        thread.join()
        spend(1)
    profiler.close()
    assert records[0]["stages"] == {"forward": 1}


def train(profiler, steps):
    for step in range(steps):
        profiler.begin_step(step)
        with profiler.stage("forward"):
            sum(range(1000))


def test_no_error_of_the_profilers_stops_training(tmp_path, caplog):
    (tmp_path / "a file").touch()
    for to in (lambda record: 1 / 0, tmp_path / "a file" / "timings"):
        profiler = Profiler(to)
        train(profiler, 3)
        profiler.work("not lengths")
        profiler.begin_step("nor a step")
        profiler.attach("nor a model")
        with profiler.stage(["nor a name"]):
            profiler.close()
        train(profiler, 1)
        assert profiler.dropped["steps"] == 3
        assert profiler.dropped["errors"] >= 4
    assert caplog.text.count("training goes on") == 2


def test_a_disk_that_hangs_costs_records_and_no_waiting(tmp_path, monkeypatch):
    # Less the wait for a busy core, so short a stage may take no time, and then make no record.
    monkeypatch.setattr(recorder.Recorder, "_choose_clock", lambda _: clocks.WallClock())
    disk_is_back, write = threading.Event(), writer.FolderWriter._write
    monkeypatch.setattr(writer.FolderWriter, "_write", lambda *a: disk_is_back.wait() and write(*a))
    profiler = Profiler(tmp_path)
    train(profiler, writer.RECORDS_HELD + 10)
    assert profiler.dropped["steps"] == 9
    profiler._recorder.totals = None
    disk_is_back.set()
    profiler.close()
    assert len(next(tmp_path.iterdir()).read_text().splitlines()) == writer.RECORDS_HELD


def test_on_a_gpu_events_are_read_later_and_used_again(cuda, profiler, records):
    for step in range(100):
        profiler.begin_step(step)
        assert [record["step"] for record in records] == list(range(step - 1))
        cuda.done_ms = cuda.now_ms
        with profiler.stage("forward"):
            cuda.now_ms += 30
    assert {record["stages"]["forward"] for record in records} == {0.03}
    assert cuda.made < 20


def test_a_gpu_that_is_far_behind_costs_steps_and_no_memory(cuda, profiler, records):
    train(profiler, 1000)
    assert not records
    assert profiler.dropped["steps"] == 999 - recorder.BATCHES_HELD


CROWDED = """
import json, os, sys, time
from unscathed.profiler import Profiler
assert not {"numpy", "pydantic", "torch"} & sys.modules.keys()
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
parent = os.getpid()
for _ in range(3):
    if not os.fork():
        while os.getppid() == parent:
            pass
        os._exit(0)
profiler = Profiler(lambda record: print(json.dumps(record)))
for step in range(5):
    profiler.begin_step(step)
    with profiler.stage("forward"):
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            pass
"""


def test_time_in_the_run_queue_is_no_part_of_a_stage():
    lines = subprocess.run([sys.executable, "-c", CROWDED], capture_output=True, check=True).stdout
    stages = [json.loads(line)["stages"] for line in lines.splitlines()]
    assert len(stages) == 5
    assert sum(step["queued"] for step in stages) > 2 * sum(step["forward"] for step in stages)


def test_a_stage_that_sleeps_is_charged_for_it(profiler, records):
    profiler.begin_step(0)
    with profiler.stage("data"):
        time.sleep(0.02)
    profiler.close()
    assert records[0]["stages"]["data"] > 0.01
