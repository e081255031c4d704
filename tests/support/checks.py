from pathlib import Path

PLANTED_JOB = Path(__file__).with_name("planted_job.py")
EXAMPLES = Path(__file__).parents[2] / "examples" / "check"
# Tests bound a search by its number of plans, so that a loaded machine tries the same ones.
NO_HURRY_S = 3000
