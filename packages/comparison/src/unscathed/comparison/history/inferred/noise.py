"""Under `tolerance`: when values that differ are within a job's own noise."""

import functools
from collections.abc import Sequence

from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.values import distance, float_type, of_part, part_of

NOISE_FACTOR = 10
_NOISE_FLOOR = 1e-6
_TOO_NOISY = 0.1


class Noise:
    """How far apart the two baselines are at most, in each part of the state."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline

    @functools.cached_property
    def limits(self) -> dict[str, float]:
        noise: dict[str, float] = {}
        for place in self._baseline.processes:
            for a, b in self._baseline.pairs(place):
                for part, apart in _distances(a, b).items():
                    noise[part] = max(noise.get(part, 0.0), apart)
        return {part: max(NOISE_FACTOR * apart, _NOISE_FLOOR) for part, apart in noise.items()}

    @property
    def too_noisy(self) -> list[str]:
        return [part for part, limit in self.limits.items() if limit >= _TOO_NOISY]

    def beyond(self, expected: Update, found: Update, keys: Sequence[str]) -> list[str]:
        """Those of the differing `keys` that noise does not account for."""
        distances = _distances(expected, found) if keys else {}
        within = {p for p, apart in distances.items() if apart <= self.limits.get(p, _NOISE_FLOOR)}

        def is_noise(key: str) -> bool:
            if float_type(expected.state.get(key)) and key in found.state:
                return part_of(key) in within
            return key in self._baseline.varying

        return [key for key in keys if not is_noise(key)]


def _distances(a: Update, b: Update) -> dict[str, float]:
    keys = [key for key, value in a.state.items() if float_type(value) and key in b.state]
    parts = dict.fromkeys(map(part_of, keys))
    return {part: distance(a.dump, b.dump, of_part(keys, part)) for part in parts}
