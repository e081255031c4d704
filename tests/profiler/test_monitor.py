import queue

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.timings import named, simulate, slowing, store
from unscathed.profiler import Monitor
from unscathed.profiler.analysis.window import WINDOW_STEPS

SLOW = slowing("backward", 2)


def test_it_waits_for_recurrence_and_then_tells_the_callback_and_tensorboard(tmp_path):
    folder, seen = tmp_path / "timings", {}
    monitor = Monitor(
        folder, metrics=lambda values, step: seen.update({step: values}), tensorboard=tmp_path / "b"
    )
    assert monitor.poll().too_thin
    store(folder, simulate(steps=range(5), change=SLOW))
    assert monitor.poll().too_thin
    store(folder, simulate(steps=range(5, 200), change=SLOW))
    assert named(monitor.poll()) == {(1, 0, "backward", "compute")}
    assert WINDOW_STEPS <= monitor.poll().steps < 150
    assert {step: values["stragglers/count"] for step, values in seen.items()} == {4: 0, 199: 1}
    board = EventAccumulator(str(tmp_path / "b")).Reload()
    assert set(board.Tags()["scalars"]) == set(seen[199])
    (point,) = board.Scalars("stragglers/slowdown/cell1_rank0/backward")
    assert (point.step, round(point.value, 1)) == (199, 2.0)


def test_it_starts_afresh_when_the_slow_rank_is_replaced(tmp_path):
    monitor = Monitor(store(tmp_path, simulate(change=SLOW)))
    assert monitor.poll().stragglers
    for steps, verdict in ((range(40, 45), "inconclusive"), (range(45, 65), "pass")):
        store(tmp_path, simulate([0, 2, 3], steps=steps) + simulate([1], steps=steps, life="b"))
        monitor.poll()
        monitor.poll()
        assert monitor.poll().verdict == verdict


def test_a_rank_that_writes_late_is_waited_for_and_a_dead_one_is_not(tmp_path):
    store(tmp_path, simulate(change=SLOW) + simulate([0, 2, 3], steps=range(40, 70)))
    with next(tmp_path.glob("cell1*")).open("a") as file:
        file.write('{"event":"timings","form')
    monitor = Monitor(tmp_path)
    assert named(monitor.poll()) == {(1, 0, "backward", "compute")}
    monitor.poll()
    assert not monitor.poll().stragglers


def test_its_thread_outlives_a_callback_that_raises(tmp_path, caplog):
    steps = queue.SimpleQueue()
    store(tmp_path, simulate())
    monitor = Monitor(tmp_path, metrics=lambda _, step: steps.put(step) or 1 / 0).start(0.01)
    assert steps.get(timeout=60) == 39
    store(tmp_path, simulate(steps=[40]))
    monitor.stop()
    assert steps.get_nowait() == 40
    assert "ZeroDivisionError" in caplog.text


def test_it_follows_a_job_that_rolls_back(tmp_path):
    monitor = Monitor(store(tmp_path, simulate(steps=range(100))))
    assert monitor.poll().verdict == "pass"
    again = simulate(steps=range(20, 50), change=SLOW, life="b")
    store(tmp_path, [{**record, "start": record["start"] + 500} for record in again])
    assert named(monitor.poll()) == {(1, 0, "backward", "compute")}


def test_it_remembers_how_quick_everyone_was_and_forgets_a_rank_that_has_recovered(tmp_path):
    def change(record):
        slowing("forward", 2, when=lambda step: step < 30)(record)
        slowing("backward", 3, cell=None, when=lambda step: step >= 100)(record)

    monitor = Monitor(tmp_path)
    for first in range(0, 400, 50):
        store(tmp_path, simulate(steps=range(first, first + 50), change=change))
        analysis = monitor.poll()
    assert named(analysis) == {(None, None, "backward", "everyone slower")}
