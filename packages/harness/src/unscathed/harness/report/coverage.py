"""The grid of what a search tried, and how each plan ended."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from unscathed.core.faults.kinds import FAULT_KINDS, SEARCHED_KINDS
from unscathed.core.faults.points import ENGINE_POINTS, POINTS
from unscathed.core.record.exploration import Exploration
from unscathed.core.record.result import PlanResult, SearchResult
from unscathed.core.text import listing
from unscathed.faults import Fault
from unscathed.harness.report import charts
from unscathed.harness.report.charts import Chart, Json, Section, hover

# The later outweighs the earlier in a square of several plans.
_OUTCOMES = {
    "not tried": ("not tried", "#e9ecf1"),
    "never struck": ("never struck", "#a9b2c1"),
    "pass": ("survived", "#57b58a"),
    "inconclusive": ("inconclusive", charts.AMBER),
    "fail": ("failed", charts.RED),
}
_MOST_COLUMNS = 60
_FEWEST_COLUMNS = 24

Square = Sequence[tuple[str, str]]
"""Plans in words, each with its outcome."""


def of_exploration(exploration: Exploration) -> Section:
    squares = defaultdict[tuple[str, str], list[tuple[str, str]]](list)
    for plan in exploration.tried:
        # Any fault before the last only sets up the recovery that the last one strikes.
        for fault in map(Fault.parse, plan.faults[-1:]):
            squares[fault.kind, fault.point].append((", then ".join(plan.faults), plan.outcome))
    searched = [kind.name for kind in SEARCHED_KINDS]
    kinds = list(dict.fromkeys([*searched, *(kind for kind, _ in squares)]))
    # Only a mode with engines has these, and then they are among the first to be tried.
    unreached = set(ENGINE_POINTS) - {point for _, point in squares}
    for kind in kinds:
        for point in set(FAULT_KINDS[kind].points) - unreached:
            squares.setdefault((kind, point), [("", "not tried")])
    points = [point for point in POINTS if any((kind, point) in squares for kind in kinds)]
    rows = [[squares.get((kind, point), []) for point in points] for kind in kinds]
    titles = [[f"{kind} at {point}" for point in points] for kind in kinds]
    x = charts.ticks(dict(enumerate(points))) | {"tickangle": -30}
    caption = (
        "Each plan counts at the kind and the point of its last fault, and a square shows the "
        "worst of its plans. A kind cannot strike where there is no square."
    )
    return _section(caption, kinds, rows, titles, x)


def of_check(result: SearchResult) -> Section:
    kinds = {
        kind: squares
        for kind, plans in result.plans_by_kind.items()
        if (squares := [(_in_words(plan), plan.outcome) for plan in plans if plan.is_counted])
    }
    if not kinds:
        return Section("coverage", "Coverage", "The check ended before it had made a plan.")
    longest = max(map(len, kinds.values()))
    size = -(-longest // _MOST_COLUMNS)
    starts = range(0, max(longest, _FEWEST_COLUMNS), size)
    rows = [[plans[at : at + size] for at in starts] for plans in kinds.values()]
    titles = [[kind] * len(starts) for kind in kinds]
    caption = "A square is a plan." if size == 1 else f"A square is the worst of {size} plans."
    caption += " Each plan counts under the kind of its last fault."
    return _section(caption, list(kinds), rows, titles, {"visible": False})


def _in_words(plan: PlanResult) -> str:
    return "\n".join([str(plan), f"one of the {plan.family}", plan.message.partition("\n")[0]])


def _section(
    caption: str,
    names: Sequence[str],
    rows: Sequence[Sequence[Square]],
    titles: Sequence[Sequence[str]],
    x: Json,
) -> Section:
    values = [[max(_ranks(square), default=None) for square in row] for row in rows]
    hovers = [list(map(_about, *pair)) for pair in zip(titles, rows, strict=True)]
    trace = charts.grid(values, [colour for _, colour in _OUTCOMES.values()], hovers)
    y = charts.ticks(dict(enumerate(names))) | {"autorange": "reversed"}
    height = 24 * len(names) + (110 if "tickvals" in x else 40)
    figure = charts.figure([trace | {"xgap": 3, "ygap": 3}], height, x, y)
    return Section("coverage", "Coverage", caption, [Chart(figure)], list(_OUTCOMES.values()))


def _ranks(square: Square) -> Iterable[int]:
    return (list(_OUTCOMES).index(outcome) for _, outcome in square)


def _about(title: str, square: Square) -> str:
    if not square:
        return ""
    _, (plan, outcome) = max(zip(_ranks(square), square, strict=True), key=lambda pair: pair[0])
    counts = Counter(_OUTCOMES[outcome][0] for _, outcome in square)
    all_of_them = listing(f"{count} {word}" for word, count in counts.items())
    ending = all_of_them if len(square) > 1 else _OUTCOMES[outcome][0]
    return hover(title, ending, *plan.split("\n"))
