"""Under `tolerance`: when values that differ are within a job's own noise."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import Update
from unscathed.comparison.history.inferred.values import distance, float_type, of_part, part_of
from unscathed.core.record.search import DISTANCES_FILE, Distances

NOISE_FACTOR = 10
_NOISE_FLOOR = 1e-6
_TOO_NOISY = 0.1


class Noise:
    """How far apart the two baselines are at most, in each part of the state."""

    def __init__(self, baseline: Baseline, home: Path | None) -> None:
        self._baseline = baseline
        is_stored = home is not None and (home / DISTANCES_FILE).exists()
        self._measured = (
            dict(Distances.load(home / DISTANCES_FILE).pairs) if home and is_stored else {}
        )

    def store(self, home: Path) -> None:
        """After that, the dumps that have been measured are no longer needed."""
        pairs = {
            pair: apart for pair, apart in self._measured.items() if math.inf not in apart.values()
        }
        Distances(pairs=pairs).store(home / DISTANCES_FILE)

    @functools.cached_property
    def limits(self) -> dict[str, float]:
        noise: dict[str, float] = {}
        for place in self._baseline.processes:
            for a, b in self._baseline.pairs(place):
                for part, apart in self._distances(a, b).items():
                    noise[part] = max(noise.get(part, 0.0), apart)
        return {part: max(NOISE_FACTOR * apart, _NOISE_FLOOR) for part, apart in noise.items()}

    @property
    def too_noisy(self) -> list[str]:
        return [part for part, limit in self.limits.items() if limit >= _TOO_NOISY]

    def beyond(self, expected: Update, found: Update, keys: Sequence[str]) -> list[str]:
        """Those of the differing `keys` that noise does not account for."""
        distances = self._distances(expected, found) if keys else {}
        within = {p for p, apart in distances.items() if apart <= self.limits.get(p, _NOISE_FLOOR)}

        def is_noise(key: str) -> bool:
            if float_type(expected.state.get(key)) and key in found.state:
                return part_of(key) in within
            return key in self._baseline.varying

        return [key for key in keys if not is_noise(key)]

    def _distances(self, a: Update, b: Update) -> dict[str, float]:
        pair = " ".join(update.dump.stem if update.dump else "" for update in (a, b))
        if pair not in self._measured or not (a.dump and b.dump):
            keys = [key for key, value in a.state.items() if float_type(value) and key in b.state]
            parts = dict.fromkeys(map(part_of, keys))
            self._measured[pair] = {p: distance(a.dump, b.dump, of_part(keys, p)) for p in parts}
        return self._measured[pair]
