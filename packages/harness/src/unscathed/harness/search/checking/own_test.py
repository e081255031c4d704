"""`--verify`: running the user's own test on a finished {out}."""

from pathlib import Path

from unscathed.core.record.search import Job
from unscathed.core.secrets import Secrets
from unscathed.execution.jobs import OUT, last_words
from unscathed.execution.process import LoggedProcess, describe_exit

BASELINE = "{baseline}"
_LONGEST_S = 3600


def run_own_test(job: Job, out: Path, baseline: Path, log: Path, secrets: Secrets) -> str:
    """What went wrong, or nothing."""
    command = [w.replace(OUT, str(out)).replace(BASELINE, str(baseline)) for w in job.verify or ()]
    process = LoggedProcess(command, job.env, job.folder, log, secrets=secrets)
    try:
        code = process.wait(_LONGEST_S)
    finally:
        process.stop()
        process.finish_log()
    if code is None:
        return f"did not end within {_LONGEST_S} s"
    return describe_exit(code) + last_words(log, f"logs/{log.name}") if code else ""
