"""What would run, and why."""

from collections.abc import Iterator, Sequence

from tasks.cache import Cache, Task, describe
from tasks.environments import MAIN, SANITIZED, find_python, for_python
from tasks.linting import LINT, TYPES
from tasks.shell import TaskError
from tasks.testing import sanitize_task, unit_tasks

NEVER_CACHED = ("hypothesis", "fuzz", "e2e", "ray", "packages", "resolve")


def graph(versions: Sequence[str], *, forced: bool) -> Iterator[str]:
    def lines(*tasks: Task) -> list[str]:
        return [describe(task, Cache().why(task, forced=forced)) for task in tasks]

    yield from lines(MAIN.task, LINT, TYPES)
    for version in versions:
        try:
            find_python(version)
        except TaskError as error:
            yield f"fail  {f'unit-{version}':<22}{error}"
            continue
        if (environment := for_python(version)) is not MAIN:
            yield from lines(environment.task)
        yield from lines(*unit_tasks(version))
    yield from lines(SANITIZED.task, sanitize_task())
    for name in NEVER_CACHED:
        yield describe(Task(name, ()), "never cached")
