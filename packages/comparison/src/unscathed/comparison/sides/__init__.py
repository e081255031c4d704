"""The two sides of a diff, or the one of a digest: a path, an object, or a run of ours."""

from unscathed.comparison.sides.digests import digests_of
from unscathed.comparison.sides.reading import compare_sides

__all__ = ["compare_sides", "digests_of"]
