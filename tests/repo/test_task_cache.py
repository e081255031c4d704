"""A task is skipped only if it has passed with the inputs that it has now."""

import os
from types import SimpleNamespace

import pytest

from tasks import inputs
from tasks.cache import Cache, Task

TASK = Task("unit/a", ("a", "pins.txt"), lambda: inputs.variables(("A_",)), uncached_by=("MORE",))
OTHER = Task("unit/b", ("b",))


@pytest.fixture
def cache(tmp_path):
    for name in ("a/code.py", "b/code.py", "tasks/graph.py", "noxfile.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("one")
    return Cache(tmp_path)


def ran(cache, *tasks, action=lambda: None, arguments=(), **options):
    names = []
    session = SimpleNamespace(posargs=list(arguments), log=print)
    cache.run(session, tasks, lambda due: [names.extend(t.name for t in due), action()], **options)
    return names


def fail():
    raise RuntimeError


def test_only_what_has_changed_runs_again(cache):
    assert ran(cache, TASK, OTHER) == ["unit/a", "unit/b"]
    assert ran(cache, TASK, OTHER, action=fail) == []
    (cache.root / "b/code.py").write_text("two")
    assert ran(cache, TASK, OTHER) == ["unit/b"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda root: (root / "a/new.json").touch(), "a/new.json is new"),
        (lambda root: (root / "pins.txt").touch(), "pins.txt is new"),
        (lambda root: (root / "a/code.py").unlink(), "a/code.py is gone"),
        (lambda root: (root / "a/code.py").chmod(0o755), "a/code.py changed"),
        (lambda root: (root / "tasks/graph.py").write_text("two"), "tasks/graph.py changed"),
        (lambda root: (root / "noxfile.py").write_text("two"), "noxfile.py changed"),
        (lambda root: next(root.glob(".nox/*/*")).write_text("{"), "no pass is recorded"),
    ],
)
def test_a_change_is_named(cache, change, reason):
    ran(cache, TASK)
    change(cache.root)
    assert cache.why(TASK) == reason


def test_contents_count_and_times_and_bytecode_do_not(cache):
    ran(cache, TASK)
    file = cache.root / "a/code.py"
    os.utime(file, (1, 1))
    (cache.root / "a/__pycache__").mkdir()
    (cache.root / "a/__pycache__/code.pyc").touch()
    assert cache.why(TASK) is None
    file.write_text("two")
    os.utime(file, (1, 1))
    assert cache.why(TASK) == "a/code.py changed"


def test_a_variable_counts_and_its_value_is_not_stored(cache, monkeypatch):
    monkeypatch.setenv("A_KEY", "for no one's eyes")
    ran(cache, TASK)
    assert "eyes" not in next(cache.root.glob(".nox/*/*")).read_text()
    monkeypatch.setenv("A_KEY", "")
    assert cache.why(TASK) == "$A_KEY changed"


def test_a_forced_run_that_fails_takes_back_the_pass(cache):
    ran(cache, TASK)
    with pytest.raises(RuntimeError):
        ran(cache, TASK, action=fail, arguments=["--force"])
    assert cache.why(TASK) == "no pass is recorded"


def test_a_partial_run_is_neither_recorded_nor_skipped(cache):
    assert ran(cache, TASK, partial=True)
    assert ran(cache, TASK)
    assert ran(cache, TASK, partial=True)


def test_nor_is_one_that_reads_what_no_hash_covers(cache, monkeypatch):
    monkeypatch.setenv("MORE", "elsewhere")
    assert ran(cache, TASK)
    assert cache.why(TASK) == "a run with $MORE is never cached"
    monkeypatch.delenv("MORE")
    assert cache.why(TASK) == "no pass is recorded"


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_run_during_which_an_input_was_edited_is_not_recorded(cache, is_undone):
    file = cache.root / "a/code.py"
    first_written = file.stat().st_ctime_ns

    def edit():
        while file.stat().st_ctime_ns == first_written:
            file.write_text("two")
        if is_undone:
            file.write_text("one")

    ran(cache, TASK, OTHER, action=edit)
    assert (cache.why(TASK), cache.why(OTHER)) == ("no pass is recorded", None)


def test_nor_is_one_by_task_code_that_was_edited_since_nox_loaded_it(cache, monkeypatch):
    monkeypatch.setattr("tasks.cache._AS_LOADED", [])
    ran(cache, TASK)
    assert cache.why(TASK) == "no pass is recorded"


def test_a_task_depends_on_what_its_needs_have_made(cache):
    made = {"the library": "one"}
    build = Task("build", ("b",), products=lambda: dict(made))
    test = Task("test", ("a",), needs=(build,))
    # With a stale build, a pass says nothing of the sources.
    ran(cache, test)
    ran(cache, build)
    assert ran(cache, test)

    (cache.root / "b/code.py").write_text("two")
    assert cache.why(test) == "it needs build"
    ran(cache, build)
    assert cache.why(test) is None

    made["the library"] = "two"
    assert cache.why(build) == cache.why(test) == "the library changed"
