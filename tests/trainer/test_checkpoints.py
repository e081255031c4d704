import subprocess

import pytest

from support.jobs import python
from unscathed.core import UnreadableError, UsageError
from unscathed.trainer.checkpoints import Checkpoint, CheckpointFolder, Checkpoints

IDENTITY = {"precision": "fp32"}


@pytest.fixture
def folder(tmp_path):
    folder = CheckpointFolder(tmp_path, IDENTITY)
    folder.save(Checkpoint(9, [b"old 0", b"old 1"]))
    return folder


def test_the_newest_is_the_highest_step(folder):
    folder.save(Checkpoint(10, [b"new 0", b"new 1"]))
    assert folder.load_newest() == Checkpoint(10, [b"new 0", b"new 1"])


@pytest.mark.parametrize("syncs", range(4))
def test_a_kill_at_any_moment_of_a_save_leaves_the_one_before(folder, syncs):
    script = """
        import itertools, os, pathlib, sys
        from unscathed.trainer.checkpoints import Checkpoint, CheckpointFolder
        calls = itertools.count()
        os.fsync = lambda _: next(calls) == int(sys.argv[2]) and os.kill(os.getpid(), 9)
        CheckpointFolder(pathlib.Path(sys.argv[1]), {}).save(Checkpoint(10, [b"0", b"1"]))
    """
    assert subprocess.run(python(script, folder.path, syncs)).returncode == -9
    assert folder.load_newest() == Checkpoint(9, [b"old 0", b"old 1"])


def test_a_changed_or_absent_shard_is_refused(folder):
    shard = folder.path / "step_9/rank1.safetensors"
    shard.write_bytes(b"old 2")
    with pytest.raises(UnreadableError, match="changed after it was saved"):
        folder.load_newest()
    shard.unlink()
    with pytest.raises(UnreadableError, match="is damaged"):
        folder.load_newest()


def test_a_checkpoint_of_another_job_is_refused(folder):
    with pytest.raises(UnreadableError, match="saved with precision fp32; this run has bf16"):
        CheckpointFolder(folder.path, {"precision": "bf16"}).load_newest()


def test_a_resume_never_silently_starts_from_nothing(tmp_path):
    with pytest.raises(UsageError, match="holds no checkpoint"):
        Checkpoints(CheckpointFolder(tmp_path / "typo", IDENTITY), None).first_step()


def test_another_runs_checkpoints_are_not_saved_over(folder):
    Checkpoints(folder, folder).require_unused_destination()
    with pytest.raises(UsageError, match="already holds checkpoints"):
        Checkpoints(None, folder).require_unused_destination()
