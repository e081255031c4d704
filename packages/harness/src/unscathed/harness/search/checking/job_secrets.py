"""A job's secrets: finding them, storing the job without them, and getting them back to replay it.

The evidence holds the whole job only in encrypted form. The key stays in the user's state folder.
"""

import contextlib
import json
import os
import tempfile
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken

from unscathed.core.errors import UsageError
from unscathed.core.record.search import Job, StoredSearch
from unscathed.core.secrets import (
    MASK,
    Secrets,
    secrets_in_command,
    secrets_in_environment,
    secrets_in_setting,
)
from unscathed.core.state_folder import state_folder
from unscathed.core.text import listing

_KEY_FILE = "replay.key"
_COMMANDS = ("command", "restart_command", "verify")


def secrets_of(job: Job) -> Secrets:
    """Those in its commands and its variables, the ones that it inherits included."""
    secrets = Secrets(secrets_in_environment(os.environ))
    commands = [*(service.command for service in job.services), job.verify or ()]
    for replica in job.replicas:
        commands += [replica.command, replica.restart_command or ()]
    for command in set(commands):
        secrets.add(secrets_in_command(command, job.folder))
    for env in (job.env, *(replica.env for replica in job.replicas)):
        for name, value in env.items():
            secrets.add(secrets_in_setting(name, value, job.folder))
    return secrets


def masked_job(job: Job, secrets: Secrets) -> Job:
    """It keeps no variable's value, since any may be a secret."""
    fields = job.model_dump()
    for part in (fields, *fields["replicas"], *fields["services"]):
        if "env" in part:
            part["env"] = dict.fromkeys(part["env"], MASK)
        for key in _COMMANDS:
            if part.get(key):
                part[key] = secrets.mask_command(part[key])
        if part.get("ready_output"):
            part["ready_output"] = secrets.mask(part["ready_output"])
    return Job.model_validate(fields)


def sealed_job(job: Job) -> str:
    """Empty if no key can be kept, as in a home folder that is read-only."""
    try:
        return _cipher().encrypt(json.dumps(job.model_dump()).encode()).decode()
    except (OSError, ValueError):
        return ""


def whole_job(stored: StoredSearch) -> Job:
    if stored.sealed_job is None:
        return stored.job
    try:
        return Job.model_validate(json.loads(_cipher().decrypt(stored.sealed_job)))
    except (OSError, ValueError, InvalidToken):
        return _with_our_variables(stored.job)


def _with_our_variables(job: Job) -> Job:
    """Without the key, a job whose commands are whole takes its variables' values from ours."""
    fields, names = job.model_dump(), set[str]()
    for part in (fields, *fields["replicas"], *fields["services"]):
        if any(MASK in word for key in _COMMANDS for word in part.get(key) or ()):
            raise UsageError(
                "This check's command is stored masked, so only the user and the machine that ran "
                "it can replay it. Run `unscathed check` on the job again."
            )
        if "env" in part:
            names.update(part["env"])
            part["env"] = {name: os.environ.get(name, "") for name in part["env"]}
    if unset := sorted(names - os.environ.keys()):
        raise UsageError(
            "This check's variables are stored masked, so only the user and the machine that ran "
            f"it know their values. To replay it here, set {listing(unset)}."
        )
    return Job.model_validate(fields)


def _cipher() -> Fernet:
    path = Path(state_folder(), _KEY_FILE)
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
            draft.write(Fernet.generate_key())
            # Of two checks that start together, the first one's key stays.
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)
    return Fernet(path.read_bytes())
