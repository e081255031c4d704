"""A job that saves to S3, with real clients and a real server on loopback."""

import sys

import pytest

from support.checks import S3_JOB
from unscathed.harness import check_job


@pytest.fixture
def check(tmp_path, monkeypatch):
    # The job must never see the user's own.
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")

    def run(*planted, **options):
        return check_job([sys.executable, S3_JOB, "{s3}", *planted], out=tmp_path / "c", **options)

    return run


def plans_of(checked):
    return (checked.folder / "check.json").read_text()


@pytest.mark.scheduled_only
def test_a_kill_between_objects_finds_a_tracker_that_is_written_first(check):
    checked = check("tracker_first", faults=["kill@step=3,path=bucket:/step-4/__0_0.distcp"])
    assert checked.result.verdict == "fail", checked
    assert "the resume crashed" in checked.result.causes[0].message
    assert "only once every file is written" in checked.result.causes[0].advice


@pytest.mark.scheduled_only
def test_a_sound_job_survives_kills_inside_an_upload_503s_and_time_outs(check):
    checked = check("large")
    assert checked, checked
    assert '"op": "part"' in plans_of(checked)
    assert '"timeout": true' in plans_of(checked)
    assert "never struck" not in str(checked)


@pytest.mark.scheduled_only
@pytest.mark.parametrize(
    ("key", "error"), [("", "ServiceUnavailable"), (",timeout=true", "ConnectionClosedError")]
)
def test_a_refused_read_is_not_a_missing_checkpoint(check, key, error):
    checked = check("starts_anew_on_error", faults=[f"io_error@step=4,op=read{key}"])
    assert "lost work: the job started again from step 0" in checked.result.causes[0].message
    log = checked.folder / checked.result.causes[0].folder / "logs" / "replica-0-start-2.log"
    assert error in log.read_text()
