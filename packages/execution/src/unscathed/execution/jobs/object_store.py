"""Starting the S3 server of a check, and the variables that lead a job's client to it."""

import contextlib
import importlib.util
import os
import time
from collections.abc import Iterator
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.execution.guarding.storage.s3_requests import BUCKET
from unscathed.execution.process import LoggedProcess, describe_exit, module_command

_START_LIMIT_S = 120
_KEY = "not-a-real-key"
_PROFILE = f"[default]\naws_access_key_id = {_KEY}\naws_secret_access_key = {_KEY}\n"


@contextlib.contextmanager
def serving_bucket(scratch: Path) -> Iterator[dict[str, str]]:
    if not all(map(importlib.util.find_spec, ("moto", "flask", "flask_cors"))):
        raise UsageError("{s3} needs an S3 server. Install unscathed with its extra `s3`.")
    port_file, log = scratch / "s3-port", scratch / "s3.log"
    port_file.unlink(missing_ok=True)
    command = [*module_command("unscathed.execution.jobs.s3_server"), str(scratch), str(port_file)]
    (profile := scratch / "s3-profile").write_text(_PROFILE)
    # The server makes a session of boto3's too.
    server = LoggedProcess(command, _dummy_account(profile), str(scratch), log)
    try:
        deadline = time.monotonic() + _START_LIMIT_S
        while not port_file.exists():
            if (code := server.wait(0.05)) is not None or time.monotonic() > deadline:
                server.stop()
                server.finish_log()
                what = "did not start" if code is None else describe_exit(code)
                raise UsageError(f"The S3 server {what}: {log.read_text()[-400:]}")
        yield _dummy_account(profile) | _leading_to(f"http://127.0.0.1:{port_file.read_text()}")
    finally:
        server.stop()


def _dummy_account(profile: Path) -> dict[str, str]:
    """These override the user's own, so that no key of theirs is read."""
    return {
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), _KEY),
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(profile)),
        **dict.fromkeys(("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"), ""),
        **dict.fromkeys(("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), "default"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def _leading_to(endpoint: str) -> dict[str, str]:
    """These override the user's own, so that no request goes anywhere else."""
    endpoints = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT", "S3_ENDPOINT_URL")
    return {
        **dict.fromkeys((*endpoints, "FSSPEC_S3_ENDPOINT_URL"), endpoint),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), _direct_hosts()),
        "S3_BUCKET": BUCKET,
        "AWS_ALLOW_HTTP": "true",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        # With a client's own default, each refused request would take a minute to fail.
        "AWS_MAX_ATTEMPTS": "2",
    }


def _direct_hosts() -> str:
    own = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return ",".join(filter(None, [own, "127.0.0.1"]))
