"""Skipping a task that has passed with the very inputs that it has now."""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tasks.inputs import Facts, digest, files_in
from tasks.shell import FORCE, ROOT, Session

TASK_CODE = ("nox", "noxfile.py", "tasks")
_CHANGES_SHOWN = 3


def _task_code_times() -> list[int]:
    return [(ROOT / name).stat().st_ctime_ns for name in files_in(ROOT, TASK_CODE)]


# After an edit, Nox goes on with the code that it loaded, and not with the code that is hashed.
_AS_LOADED = _task_code_times()


@dataclass(frozen=True)
class Task:
    name: str
    paths: tuple[str, ...]
    # What it reads besides those files and folders.
    facts: Callable[[], Facts] = dict
    # What it leaves behind, which is an input of the tasks that need it.
    products: Callable[[], Facts] = dict
    needs: tuple["Task", ...] = ()
    # Variables that bring in what no hash covers, or that narrow the run.
    uncached_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Snapshot:
    inputs: Facts
    # These show an edit that was undone, which the contents do not.
    change_times: dict[str, int]


@dataclass(frozen=True)
class Cache:
    root: Path = ROOT

    def why(self, task: Task, *, forced: bool = False, partial: bool = False) -> str | None:
        """The reason to run a task, or None if it may be skipped."""
        if forced:
            return FORCE
        if obstacle := _obstacle(task, partial):
            return obstacle
        try:
            passed = dict(json.loads(self._record(task).read_text()))
        except (OSError, ValueError, TypeError):
            return "no pass is recorded"
        now = self._snapshot(task).inputs | task.products()
        return _changes(passed, now) or self._unmet_need(task)

    def run(
        self,
        session: Session,
        tasks: Sequence[Task],
        action: Callable[[list[Task]], object],
        *,
        partial: bool = False,
    ) -> None:
        """Calls `action` once, with the tasks that are due. It raises unless all of them pass."""
        due = []
        for task in tasks:
            reason = self.why(task, forced=FORCE in session.posargs, partial=partial)
            session.log(describe(task, reason))
            due += [task] if reason else []
        if not due:
            return
        before = {task: self._snapshot(task) for task in due if not _obstacle(task, partial)}
        # An earlier pass must not outlive a failure.
        for task in before:
            self._record(task).unlink(missing_ok=True)
        is_ready = not any(map(self._unmet_need, before))
        action(due)
        is_still_ready = not any(map(self._unmet_need, before))
        is_sound = is_ready and is_still_ready and _task_code_times() == _AS_LOADED
        for task, snapshot in before.items():
            if is_sound and snapshot == self._snapshot(task):
                self._store(task, snapshot.inputs | task.products())
            else:
                session.log(f"{task.name} is not recorded, since an input changed meanwhile")

    def _snapshot(self, task: Task) -> _Snapshot:
        inputs, change_times = {"the checkout's place": str(self.root), **task.facts()}, {}
        for need in task.needs:
            inputs |= need.products()
        for name in files_in(self.root, (*TASK_CODE, *task.paths)):
            with contextlib.suppress(FileNotFoundError), open(f"{self.root}/{name}", "rb") as file:
                status = os.fstat(file.fileno())
                change_times[name] = status.st_ctime_ns
                inputs[name] = f"{digest(file.read())} {status.st_mode:o}"
        return _Snapshot(inputs, change_times)

    def _unmet_need(self, task: Task) -> str | None:
        return next((f"it needs {need.name}" for need in task.needs if self.why(need)), None)

    def _record(self, task: Task) -> Path:
        return self.root / ".nox" / "passed" / f"{task.name.replace('/', '.')}.json"

    def _store(self, task: Task, facts: Facts) -> None:
        self._record(task).parent.mkdir(parents=True, exist_ok=True)
        self._record(task).write_text(json.dumps(facts, indent=0))


def describe(task: Task, reason: str | None) -> str:
    return f"{'run ' if reason else 'skip'}  {task.name:<22}{reason or 'unchanged'}"


def _obstacle(task: Task, partial: bool) -> str | None:
    if partial:
        return "a run with arguments is never cached"
    names = [name for name in task.uncached_by if os.environ.get(name)]
    return f"a run with ${names[0]} is never cached" if names else None


def _changes(then: Facts, now: Facts) -> str:
    changes = [
        f"{name} {'is new' if name not in then else 'changed' if name in now else 'is gone'}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ]
    more = len(changes) - _CHANGES_SHOWN
    return ", ".join(changes[:_CHANGES_SHOWN]) + (f", and {more} more" if more > 0 else "")
