"""The search loop: run with no fault, try plans while the bounds allow, and shrink what fails."""

import functools
import math
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import Faults
from unscathed.core.record.result import PlanOutcome
from unscathed.core.record.search import SHRINKING, FaultPlan
from unscathed.core.text import brief, plural
from unscathed.faults.planning import shrink_plan
from unscathed.harness import terminal

_WORDS = {"pass": "survived", "fail": "FAIL", "inconclusive": "INCONCLUSIVE"}


@dataclass(frozen=True)
class Bounds:
    budget_s: float | None = None
    max_plans: int | None = None

    def __post_init__(self) -> None:
        if self.budget_s is not None and not 0 < self.budget_s < math.inf:
            raise UsageError(f"The budget is {self.budget_s}. Give a number of seconds above 0.")
        if self.max_plans is not None and self.max_plans < 1:
            raise UsageError(f"The number of plans is {self.max_plans}. Give 1 or more.")


class Attempt(NamedTuple):
    """How the run of one plan went."""

    outcome: PlanOutcome
    message: str = ""
    # Of the plans that fail with one cause, one is shrunk.
    cause: Hashable = "any"

    def __str__(self) -> str:
        word = _WORDS.get(self.outcome, self.outcome)
        return f"{word}, {brief(self.message, 100)}" if self.message else word


class Subject:
    """The job under test, as the search sees it."""

    # How many plans may run side by side.
    workers = 1
    stops_at_first_failure = False
    # The share of the budget that shrinking may take on top of it.
    shrinking_share = 0.25

    def __init__(self, bounds: Bounds) -> None:
        self.bounds, self._began = bounds, time.monotonic()
        self.planned = Counter[str]()
        """How many plans each family has."""
        self.cancel = threading.Event()
        """Set while the plans that are still running are no longer wanted."""

    @property
    def left_s(self) -> float:
        return self._began + (self.bounds.budget_s or math.inf) - time.monotonic()

    def say(self, label: str, text: str) -> None:
        terminal.note(f"{label:<12} {time.monotonic() - self._began:6.1f} s  {text}")

    def learn(self) -> None:
        """Run the job with no fault, and plan the search from that."""
        raise NotImplementedError

    def next_plan(self) -> FaultPlan | None:
        """None if there is none for now. A plan that is running may yet lead to more."""
        raise NotImplementedError

    def attempt(self, plan: FaultPlan) -> Attempt:
        """Run one plan and judge it. With several workers, any thread may call this."""
        raise NotImplementedError

    def take(self, plan: FaultPlan, attempt: Attempt) -> None:
        """The search counts this attempt. It is called from one thread."""

    def simpler(self, faults: Faults) -> Iterable[Faults]:
        raise NotImplementedError

    def explain(self, faults: Faults) -> None:
        """These are the smallest that show one cause."""

    def finish(self, *, has_ended: bool, is_minimal: bool) -> None:
        """Store the search. It is called after an interrupt too."""
        raise NotImplementedError


class Search:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._bounds = subject, subject.bounds
        self._attempts: dict[Faults, Attempt] = {}
        self._took_s: list[float] = []

    def run(self) -> None:
        budget_s, has_ended, is_minimal = self._bounds.budget_s, False, False
        budget = f" The budget is {budget_s:g} s." if budget_s else ""
        terminal.note(f"Running the job twice with no fault.{budget}")
        try:
            self._subject.learn()
            self._try_plans()
            is_minimal, has_ended = self._shrink_each_cause(), True
        finally:
            self._subject.finish(has_ended=has_ended, is_minimal=is_minimal)

    @property
    def _wanted(self) -> int:
        planned = self._subject.planned.total()
        return min(planned, self._bounds.max_plans or planned)

    def _try_plans(self) -> None:
        subject, running = self._subject, dict[Future[Attempt], tuple[FaultPlan, float]]()
        if planned := subject.planned.total():
            terminal.note(f"Trying {self._wanted:,} of {plural(planned, 'plan')}.")
        with ThreadPoolExecutor(subject.workers) as pool:
            # A lone worker is this very thread, which Ctrl-C reaches.
            submit: Any = pool.submit if subject.workers > 1 else _at_once
            try:
                while True:
                    while self._may_start(len(running)) and (plan := subject.next_plan()):
                        began = time.monotonic()
                        running[submit(subject.attempt, plan)] = plan, began
                    if not running:
                        return
                    done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                    self._count(*running.pop(done), done.result())
                    if done.result().outcome == "fail" and subject.stops_at_first_failure:
                        return
            finally:
                subject.cancel.set()
                wait(running)
                subject.cancel.clear()

    def _may_start(self, running: int) -> bool:
        # The first is worth overrunning the budget for, since without it all was for nothing.
        has_time = self._subject.left_s > statistics.median(self._took_s or [0])
        has_room = running < self._subject.workers and len(self._took_s) + running < self._wanted
        return has_time and has_room

    def _count(self, plan: FaultPlan, began: float, attempt: Attempt) -> None:
        subject = self._subject
        self._took_s.append(time.monotonic() - began)
        self._attempts[plan.faults] = attempt
        subject.take(plan, attempt)
        tried = len(self._took_s)
        needed_s = statistics.median(self._took_s) * (self._wanted - tried) / subject.workers
        left = _duration(min(needed_s, max(subject.left_s, 0)))
        subject.say(f"plan {tried}/{subject.planned.total()}", f"{left} left  {plan}: {attempt}")

    def _shrink_each_cause(self) -> bool:
        """Whether every simpler plan was tried."""
        subject = self._subject
        extra_s = subject.shrinking_share * (self._bounds.budget_s or math.inf)
        until = time.monotonic() + max(subject.left_s, extra_s)
        smallest: dict[Hashable, Faults] = {}
        for faults in sorted(self._attempts, key=len):
            if self._attempts[faults].outcome == "fail":
                smallest.setdefault(self._attempts[faults].cause, faults)
        is_minimal = True
        for cause, faults in smallest.items():
            fails = functools.partial(self._shows, cause)
            shrunk, is_smallest = shrink_plan(
                faults, subject.simpler, fails, lambda: time.monotonic() < until
            )
            is_minimal &= is_smallest
            if time.monotonic() < until:
                subject.explain(tuple(shrunk))
        return is_minimal

    def _shows(self, cause: Hashable, faults: Faults) -> bool:
        if faults not in self._attempts:
            plan = FaultPlan(family=SHRINKING, faults=faults)
            self._attempts[faults] = attempt = self._subject.attempt(plan)
            self._subject.take(plan, attempt)
            self._subject.say(SHRINKING, f"{plan}: {attempt}")
        return self._attempts[faults].outcome == "fail" and self._attempts[faults].cause == cause


def _at_once(attempt: Callable[[FaultPlan], Attempt], plan: FaultPlan) -> Future[Attempt]:
    future: Future[Attempt] = Future()
    future.set_result(attempt(plan))
    return future


def _duration(seconds: float) -> str:
    return f"{seconds:3.0f} s" if seconds < 600 else f"{seconds / 60:.0f} min"
