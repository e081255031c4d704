"""When values that differ are still the same: by rounding, or within a job's own noise."""

import functools
from collections.abc import Sequence

from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.lives import Update
from unscathed.comparison.trials.values import distance, float_type, of_part, part_of

# A few times the type's precision, over all of a rank's gradients together.
_ROUNDING = {"float64": 2e-15, "float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}
# How far the gradients may be apart in the steps after that.
_DRIFT = {"float16": 0.1, "bfloat16": 0.1}
_USUAL_DRIFT = 0.01
NOISE_FACTOR = 10
_NOISE_FLOOR = 1e-6
_TOO_NOISY = 0.1


def is_rounding(expected: Update, found: Update) -> bool:
    """Whether the gradients differ as a sum in another order does."""
    return _gradients_within(expected, found, _ROUNDING, 0.0)


def is_drift(expected: Update, found: Update) -> bool:
    """Whether an earlier rounding can account for the gradients, as far as they were kept."""
    are_kept = expected.dump and found.dump
    return not are_kept or _gradients_within(expected, found, _DRIFT, _USUAL_DRIFT)


def _gradients_within(
    expected: Update, found: Update, limits: dict[str, float], otherwise: float
) -> bool:
    keys = [key for key in of_part(expected.state, "gradients") if float_type(expected.state[key])]
    by_type = (limits.get(str(float_type(expected.state[key])), otherwise) for key in keys)
    return distance(expected.dump, found.dump, keys) <= max(by_type, default=-1.0)


class Noise:
    """How far apart the two baselines are at most, in each part of the state."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline

    @functools.cached_property
    def limits(self) -> dict[str, float]:
        noise: dict[str, float] = {}
        for place in self._baseline.lives:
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
