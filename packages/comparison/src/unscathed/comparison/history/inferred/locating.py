"""Finding the position at which a restarted job goes on, by a vote of all the parts of its state.

No one part can be trusted, since any may be the one that was not restored.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from unscathed.comparison.history.history import Place
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.trial import Start
from unscathed.comparison.history.inferred.values import of_part, part_of
from unscathed.comparison.history.inferred.wholes import outline

_VOTES = {"weights": 3.0, "optimizer": 1.5, "gradients": 0.0}
# Less than this is a chance likeness, such as a learning rate that comes round again.
_CONVINCING = 0.5
_TIE_BREAKER = 0.25


def locate(
    start: Start, known: Mapping[Place, Sequence[Update]], saved: Collection[int]
) -> tuple[int, int]:
    """The position, and how many updates only warmed up before the checkpoint was loaded.

    `known` has the updates at each position. `saved` are those at which a save was begun.
    """
    position, warm_up = (
        _elect(start, 0, known, saved),
        max(process.read_after for process in start.values()),
    )
    if (
        not position
        and warm_up
        and all(len(process.updates) > warm_up for process in start.values())
    ):
        after_reading = _elect(start, warm_up, known, saved)
        if after_reading != warm_up and after_reading in saved:
            return after_reading, warm_up
    return position, 0


def locate_resized(
    start: Start, known: Sequence[Mapping[Place, Update]], saved: Collection[int]
) -> tuple[int, int]:
    """The same for ranks of another layout. `known` has all ranks' updates at each position."""
    place, first = next(iter(start.items()))
    of_ranks = zip(
        *(process.updates[: first.read_after + 1] for process in start.values()), strict=False
    )
    as_one = dataclasses.replace(first, updates=list(map(outline, of_ranks)))
    return locate({place: as_one}, {place: [outline(list(s.values())) for s in known]}, saved)


def _elect(
    start: Start, index: int, known: Mapping[Place, Sequence[Update]], saved: Collection[int]
) -> int:
    votes: defaultdict[int, float] = defaultdict(float)
    places = [place for place in start if place in known]
    if all(start[place].updates[index].state == known[place][0].state for place in places):
        return 0
    # A state that the record names by its id is that of just one position.
    same = [
        {at for at, update in enumerate(known[p]) if update.state is start[p].updates[index].state}
        for p in places
    ]
    if len(agreed := set.intersection(*same)) == 1:
        return agreed.pop()
    # Where the baseline first has this optimizer, which a later stage of the job may make.
    is_fresh, beginning = True, 0
    for place in places:
        first, updates = start[place].updates[index], known[place]
        for position, vote in _votes(first, updates).items():
            votes[position] += vote / len(places)
        beginning = next((p for p, u in enumerate(updates) if u.optimizer == first.optimizer), 0)
        fresh = updates[beginning].state
        weights = of_part(fresh, "weights")
        is_fresh = is_fresh and all(first.state.get(key) == fresh[key] for key in weights)
    if max(votes.values(), default=0) >= _CONVINCING:
        return max(votes, key=lambda p: (votes[p] + _TIE_BREAKER * (p in saved), -p))
    return beginning if is_fresh else max(saved, default=0)


def _votes(first: Update, updates: Sequence[Update]) -> dict[int, float]:
    candidates = {p: u for p, u in enumerate(updates) if u.optimizer == first.optimizer}
    if not candidates:
        return {}
    fresh = candidates[min(candidates)]
    votes: defaultdict[int, float] = defaultdict(float)
    for field in ("state", "clues"):
        columns = {position: getattr(update, field) for position, update in candidates.items()}
        # What a fresh start has too tells nothing: it may just not have been restored.
        initial = getattr(fresh, field)
        telling = {k: v for k, v in getattr(first, field).items() if initial.get(k) != v}
        matches = {k: [p for p, c in columns.items() if c.get(k) == v] for k, v in telling.items()}
        sizes = Counter(part_of(key) for key, positions in matches.items() if positions)
        for key, positions in matches.items():
            for position in positions:
                part = part_of(key)
                votes[position] += _VOTES.get(part, 1.0) / sizes[part] / len(positions)
    return votes
