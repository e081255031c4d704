"""How long a stage should take for its work: a constant, tokens, and squared lengths."""

import itertools

import numpy as np

from unscathed.profiler.analysis.statistics import Flags, quantile
from unscathed.profiler.analysis.table import Floats

_SUSPECT, _OUTLIER = 1.1, 2.0
_TERMS = [list(terms) for size in (1, 2, 3) for terms in itertools.combinations(range(3), size)]
_NEGLIGIBLE = 1e-9


class WorkModel:
    """Fits each shard's seconds to its work. Arrays are [shard, replica, step]."""

    def __init__(self, tokens: Floats, squares: Floats) -> None:
        self._terms: Floats | None = None
        if any(_varies(amount) for amount in (tokens, squares)):
            terms = np.nan_to_num(np.stack([np.ones_like(tokens), tokens, squares], axis=1))
            self._terms = terms / np.maximum(terms.mean(axis=(2, 3), keepdims=True), _NEGLIGIBLE)

    def expected(self, seconds: Floats) -> Floats:
        if self._terms is None:
            return np.ones_like(seconds)
        is_known = ~np.isnan(seconds)
        rough, freedom = _fit(self._terms, seconds, is_known)
        ratios = seconds / rough
        usual = quantile(ratios, 0.5, axis=2)
        # The suspects must not teach the fit that their work takes longer.
        is_inlier = (usual <= _SUSPECT * quantile(usual, 0.5, axis=1)) & (ratios < _OUTLIER * usual)
        better, left = _fit(self._terms, seconds, is_known & is_inlier)
        return np.where((left == freedom)[:, None, None], better, rough)


def _varies(amount: Floats) -> bool:
    least, most = (extreme.reduce(amount, axis=(1, 2)) for extreme in (np.fmin, np.fmax))
    return bool((most > least).any())


def _fit(terms: Floats, seconds: Floats, counts: Flags) -> tuple[Floats, Floats]:
    """Least squares with no negative term, and how many terms the samples tell apart."""
    design = (terms * counts[:, None]).reshape(len(terms), 3, -1)
    gram = design @ design.swapaxes(1, 2)
    moments = design @ np.where(counts, seconds, 0).reshape(len(terms), -1, 1)
    best, explained = np.zeros((len(terms), 3)), np.zeros(len(terms))
    for used in _TERMS:
        inverse = np.linalg.pinv(gram[:, used][:, :, used], _NEGLIGIBLE, hermitian=True)
        weights = np.zeros_like(best)
        weights[:, used] = (inverse @ moments[:, used])[..., 0]
        gain = (weights * moments[..., 0]).sum(axis=1)
        is_better = (weights >= 0).all(axis=1) & (gain > explained * (1 + _NEGLIGIBLE))
        best[is_better], explained[is_better] = weights[is_better], gain[is_better]
    freedom = np.linalg.matrix_rank(gram, _NEGLIGIBLE * gram[:, 0, 0], hermitian=True)
    return np.maximum(np.einsum("gtrs,gt->grs", terms, best), _NEGLIGIBLE), freedom
