from pathlib import Path

import pytest

PLANTED_JOB = Path(__file__).with_name("planted_job.py")
SAVING_JOB, TWO_RANKS, S3_JOB = (
    Path(__file__).with_name(f"{name}.py") for name in ("saving_job", "two_ranks", "s3_job")
)
RESIZED_JOB = Path(__file__).with_name("resized_job.py")
EMULATED = Path(__file__).with_name("emulated")
EXAMPLES = Path(__file__).parents[2] / "examples" / "check"
# Tests bound a search by its number of plans, so that a loaded machine tries the same ones.
NO_HURRY_S = 3000


def in_ci(count, cases):
    """The first `count` of a test's cases run at every commit, and the others every night."""
    named = cases.items() if isinstance(cases, dict) else [(None, case) for case in cases]
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            id=name,
            marks=[pytest.mark.scheduled_only] * (at >= count),
        )
        for at, (name, case) in enumerate(named)
    ]
