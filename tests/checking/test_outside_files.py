"""A fault strikes only inside {out}, and no run leaves anything outside it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.checks import NO_HURRY_S, in_ci
from support.jobs import UNSCATHED, eventually
from support.small_job import SAVE, small_job
from unscathed.core.errors import UsageError
from unscathed.core.record.search import Replica
from unscathed.harness.inputs.restart_command import require_same_folders

MINE = "mine = Path(arguments[0])\n"
ROWS = json.dumps(list(range(5000)))


@pytest.fixture
def mine(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "history.json").write_text(ROWS)
    return str(folder)


def contents(folder):
    return {
        os.path.join(parent, name): os.path.isfile(path := os.path.join(parent, name))
        and open(path, "rb").read()
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    }


def test_a_full_disk_spares_a_file_that_is_written_after_it(check, mine):
    save = f"""
    try:
        {SAVE}
    finally:
        subprocess.run(["cp", mine / "history.json", mine / "copy.json"], check=True)
        (mine / "history.json").write_text(json.dumps([*json.load(open(mine / "copy.json")), 1]))
        print("rows:", len(json.load(open(mine / "history.json"))))
    """
    before = contents(mine)
    checked = check(small_job(setup=MINE, save=save), mine, kinds=["disk_full"], plans=1)
    assert checked, checked
    log = (checked.folder / "target/1/logs/replica-0-start-1.log").read_text()
    assert "rows: 5002" in log
    assert "RuntimeError" in log
    assert contents(mine) == before


@pytest.mark.parametrize(
    "write",
    in_ci(
        1,
        [
            'torch.save(state, out / "state.pt")',
            'with open(out / "state.pt", "wb") as file: torch.save(state, file)',
            'torch.save(state, mine / "draft"); shutil.copyfile(mine / "draft", out / "state.pt")',
        ],
    ),
    ids=["native", "python", "sendfile"],
)
@pytest.mark.parametrize("kind", in_ci(1, ["torn_write", "disk_full"]))
def test_a_cut_write_leaves_the_first_half(check, mine, write, kind):
    checked = check(small_job(setup=MINE, save=write), mine, kinds=[kind], plans=1)
    assert "the resume crashed" in checked.result.causes[0].message
    whole = (checked.folder / "baseline/2/out/state.pt").read_bytes()
    cut = (checked.folder / "target/1/out/state.pt").read_bytes()
    assert (len(cut), cut[:30]) == (len(whole) // 2, whole[:30])


def test_a_kill_does_not_tear_a_file_that_is_being_written_anew(check, mine):
    setup = MINE + 'rows = json.load(open(path := mine / "history.json")); file = open(path, "w")'
    before = contents(mine)
    checked = check(
        small_job(setup=setup, end="json.dump(rows, file); file.close()"), mine, plans=2
    )
    assert checked, checked
    assert contents(mine) == before


def test_whatever_a_run_does_outside_is_undone_before_the_next(check, mine):
    os.makedirs(f"{mine}/old/deep")
    os.link(f"{mine}/history.json", f"{mine}/twin.json")
    os.symlink("history.json", f"{mine}/latest")
    for name in ("old/deep/model", "moved", "log"):
        with open(f"{mine}/{name}", "w") as file:
            file.write(name)
    end = """
    os.chdir(mine)
    os.makedirs("new/deep")
    os.rename("old", "new/deep/older")
    os.replace("moved", out / "moved")
    subprocess.run("echo more >> log; echo less > history.json; ln -sf log latest", shell=True)
    shutil.rmtree("new/deep/older/deep")
    """
    before, stamp = contents(mine), os.stat(f"{mine}/log").st_mtime_ns
    checked = check(small_job(setup=MINE, end=end), mine, plans=1)
    assert checked, checked
    assert contents(mine) == before
    assert os.stat(f"{mine}/log").st_mtime_ns == stamp
    assert os.readlink(f"{mine}/latest") == "history.json"
    assert os.path.samefile(f"{mine}/history.json", f"{mine}/twin.json")


SIDECAR = {
    "setup": MINE,
    "resumed": 'optimizer.load_state_dict(torch.load(mine / f"adam-{first}.pt"))',
}
SAVE_SIDECAR = 'write(optimizer.state_dict(), mine / f"adam-{step + 1}.pt")'


@pytest.mark.scheduled_only
def test_a_restart_does_not_find_what_an_earlier_run_saved_outside(check, mine):
    save = f'{SAVE}\n(out / "done").touch()\n{SAVE_SIDECAR}'
    checked = check(small_job(**SIDECAR, save=save), mine, families=["kills inside a save"])
    assert checked.result.verdict == "fail", checked
    assert f"{mine}/adam-2.pt" in checked.result.causes[0].message


@pytest.mark.parametrize("left_by_the_user", in_ci(1, [False, True]))
def test_a_restart_that_needs_a_file_outside_is_inconclusive(
    check, mine, tmp_path, left_by_the_user
):
    script = small_job(**SIDECAR, save=f"{SAVE_SIDECAR}\n{SAVE}")
    if left_by_the_user:
        subprocess.run([sys.executable, "-c", script, tmp_path, mine], check=True)
    checked = check(script, mine, plans=1)
    assert checked.result.verdict == "inconclusive", checked
    assert f"{mine}/adam-2.pt, which the job saved outside" in str(checked)


def test_caches_and_data_sets_are_no_obstacle(check, mine):
    prepare = f"""
    {MINE}
    if not (mine / "prepared").exists():
        print("downloading")
        (mine / "data").mkdir()
        (mine / "data/all").write_bytes(bytes([1]) * (1 << 20))
        (mine / "prepared").touch()
    """
    setup = 'import numpy; torch.save(torch.ones(1 << 19), mine / "initial.pt")'
    before_step = """
    if not (cached := mine / f"batch-{step}.pt").exists():
        write(batch * int(numpy.memmap(mine / "data/all")[step]), cached)
    batch = torch.load(cached)
    """
    checked = check(small_job(prepare=prepare, setup=setup, before_step=before_step), mine, plans=2)
    assert checked, checked
    logs = checked.folder.rglob("*.log")
    assert sum("downloading" in log.read_text() for log in logs) == 1
    assert sorted(os.listdir(mine)) == ["data", "history.json", "prepared"]


@pytest.mark.scheduled_only
def test_another_program_s_rows_are_not_undone(check, mine):
    # A program that the job does not start answers through a pipe.
    os.mkfifo(asked := f"{mine}/asked")
    os.mkfifo(answered := f"{mine}/answered")
    rows = f"while cat {asked}; do echo theirs >> {mine}/history.json; : > {answered}; done"
    end = """
    with open(mine / "history.json", "a") as log:
        log.write("ours")
    open(mine / "asked", "w").close()
    open(mine / "answered").read()
    """
    with subprocess.Popen(["sh", "-c", rows], start_new_session=True) as other:
        try:
            checked = check(small_job(setup=MINE, end=end), mine, plans=1)
        finally:
            os.killpg(other.pid, signal.SIGKILL)
    assert "history.json was not put back" in str(checked)
    # Two baselines, the run that records crash states, and the plan.
    assert contents(mine)[f"{mine}/history.json"].count(b"theirs") == 4


def check_shell(script, folder):
    """A job with no torch runs once."""
    command = [*UNSCATHED, "check", "--out=../run", "--", "sh", "-c", f"{script}; : {{out}}"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 3, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "script",
    [
        "ln history.json {out}/linked; echo new > {out}/linked",
        "rmdir {out}; ln -s $PWD {out}; echo new > {out}/x; : --token 4999,5",
        "mkdir torchinductor_mine; echo new > torchinductor_mine/x; mkfifo pipe",
        "chmod 400 history.json; mkdir locked; touch locked/x; chmod 500 locked",
        "printf x | dd of=history.json bs=1 seek=99999 conv=notrunc",
    ],
    ids=["hard link", "link as the folder", "named like a cache", "modes", "seek"],
)
def test_less_plain_changes_are_undone_too(mine, script):
    before = contents(mine), os.stat(f"{mine}/history.json").st_mode
    assert "not put back" not in check_shell(script, mine)
    assert (contents(mine), os.stat(f"{mine}/history.json").st_mode) == before


def test_another_program_s_edit_of_the_same_size_is_not_undone(mine, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/proc/nowhere")
    os.mkfifo(f"{mine}/asked")
    os.mkfifo(f"{mine}/answered")
    edit = "cat asked; printf theirs | dd of=history.json conv=notrunc; : > answered"
    # Older kernels give two writes within one tick of their clock the same time.
    job = "echo ours, at length > history.json; sleep 0.1; : > asked; cat answered"
    with subprocess.Popen(["sh", "-c", edit], cwd=mine):
        said = check_shell(job, mine)
    original = Path(said.partition("held before is in ")[2].partition(".\n")[0])
    assert Path(mine, "history.json").read_text() == "theirsat length\n"
    assert original.read_text() == ROWS
    shutil.rmtree(original.parent)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_file_is_put_back_however_the_check_ends(runs, family, mine, number):
    os.mkfifo(began := f"{mine}/began")
    job = f"exec 3> {mine}/history.json; : > {began}; sleep 9999; : {{out}}"
    command = [*UNSCATHED, "check", "--", "sh", "-c", job]
    with subprocess.Popen(command, env=family.env, stderr=subprocess.DEVNULL) as process:
        open(began).close()
        assert not os.path.getsize(f"{mine}/history.json")
        process.send_signal(number)
    eventually(lambda: not family.alive())
    assert contents(mine)[f"{mine}/history.json"] == ROWS.encode()


def test_a_machine_that_cannot_guard_files_runs_nothing(runs, mine):
    # A process can have one listener only.
    taken = (
        "import os, sys; from unscathed.execution.guarding import seccomp\n"
        "os.set_inheritable(seccomp.install([]), True); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [sys.executable, "-c", taken, *UNSCATHED, "check", "--", "rm", "-r", mine, "{out}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "this machine refuses" in done.stdout) == (3, True), done.stderr
    assert os.path.exists(mine)


@pytest.mark.scheduled_only
def test_calls_that_signals_interrupt_are_tried_again(check):
    setup = """
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    for _ in range(300):
        os.mkdir(out.parent / "scratch")
        os.rmdir(out.parent / "scratch")
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    checked = check(small_job(setup=setup), plans=1)
    assert checked, checked


@pytest.mark.scheduled_only
def test_a_job_that_prints_without_end_does_not_fill_the_disk(tmp_path):
    job = "echo first; yes | head -c 300000000; echo last; : {out}"
    command = [*UNSCATHED, "check", f"--budget={NO_HURRY_S}", f"--out={tmp_path}", "sh", "-c", job]
    assert subprocess.run(command, capture_output=True).returncode == 3
    log = (tmp_path / "baseline/1/logs/replica-0-start-1.log").read_text()
    assert (log[:6], log[-5:], len(log) < 600_000) == ("first\n", "last\n", True)
    assert "left out about 299," in log


def replica(command, restart):
    return Replica(command=command.split(), restart_command=restart.split())


@pytest.mark.parametrize(
    ("command", "restart"),
    [
        ("t.py --out {out}", "t.py --resume"),
        ("t.py --out {out}", "t.py --resume {out}"),
        ("t.py --out {out}", "t.py --resume {out}/last.pt"),
        ("t.py --out {out}", "t.py --out {out}/again"),
        ("t.py --out {out}", "t.py --out real --resume {out}"),
        ("t.py --out {out}", "t.py --out {out} --out real"),
        ("t.py --out {out} --logs {out}/logs", "t.py --out {out} --logs logs"),
        ("t.py dir={out}", "t.py resume={out}"),
        ("t.py {out}", "t.py real"),
        ("t.py {out}", "t.py /real {out}"),
        ("t.py --out {out}", "again.py --from {out} --save-dir /real"),
        ("t.py --out {out}", "again.py"),
    ],
)
def test_a_restart_that_would_write_elsewhere_is_refused(command, restart):
    with pytest.raises(UsageError, match="could write somewhere else"):
        require_same_folders(replica(command, restart))


@pytest.mark.parametrize(
    ("command", "restart"),
    [
        ("t.py --out {out}", "t.py --resume --out={out}/"),
        ("t.py --out {out}", "t.py --out {out} --resume {out}/last.pt"),
        ("t.py {out}", "t.py --resume {out}"),
        ("t.py --out {out}", "again.py {out}"),
        ("t.py", "t.py --resume"),
        ("t.py --amp {out}", "t.py --amp --resume {out}"),
        ("t.py --out {out}; echo done", "t.py --out {out} --resume; echo done"),
        ("t.py --out {out} --init {out}/first.pt", "t.py --out {out} --resume"),
        ("t.py --out {out} --ckpt {out}/first.pt", "t.py --out {out} --ckpt {out}/last.pt"),
    ],
)
def test_a_restart_that_writes_where_the_command_does_is_accepted(command, restart):
    assert require_same_folders(replica(command, restart)) is None


def test_such_a_restart_is_refused_before_anything_runs(runs, tmp_path):
    (tmp_path / "job.yaml").write_text("command: touch ran {out}\nrestart_command: touch ran")
    done = subprocess.run(
        [*UNSCATHED, "check", "--job=job.yaml"], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, b"`restart_command` does not" in done.stderr) == (2, True)
    assert os.listdir(tmp_path) == ["job.yaml"]
