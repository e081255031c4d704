"""A resumed job's checkpoints, results, best models and logs are held against the baseline's."""

import re

import pytest

from support.checks import in_ci
from support.small_job import SAVE, small_job
from unscathed.comparison import verify
from unscathed.core.errors import UnreadableError

COUNTS = {"setup": "seen = 0", "after_step": "seen += 4"}
RESULTS = {
    "json": '(out / "result.json").write_text(json.dumps({"at": time.time(), "seen": seen}))',
    "text": 'print("seen", seen, "at", time.time(), file=open(out / "result.txt", "a"))',
    "integers": 'torch.save({"seen": torch.full([2], seen)}, out / "result.pt")',
    "unknown": '(out / "result.dat").write_bytes(bytes([0, seen]))',
    "packed": """
        import gzip
        (out / "result.gz").write_bytes(gzip.compress(json.dumps([seen, time.time()]).encode()))
    """,
    "a path": '(out / "result.paths").write_text(json.dumps({"best": f"{out}/{seen}.pt"}))',
    "names of no matter": """
        names = ("generator_loss", "episode_duration", "time_steps")
        (out / "result.names").write_text(json.dumps(dict.fromkeys(names, seen / 7)))
    """,
    "new folder": """
        (folder := out / os.urandom(8).hex()).mkdir()
        (folder / "result.json").write_text(json.dumps({"seen": seen}))
    """,
}


def failure(checked):
    assert checked.result.verdict == "fail", checked
    return checked.result.causes[0].message


@pytest.mark.parametrize("end", in_ci(1, RESULTS))
def test_a_wrong_result_fails(check, end):
    assert "result." in failure(check(small_job(**COUNTS, end=end), plans=1))


@pytest.mark.scheduled_only
@pytest.mark.parametrize("earlier_rows", ["", "print(step, time.time(), file=log)"])
def test_a_wrong_result_at_the_end_of_an_open_file_fails(check, earlier_rows):
    setup = f'seen = 0\nlog = open(out / "log", "{"a" if earlier_rows else "w"}", buffering=1)'
    end = 'print("seen", seen, file=log)'
    script = small_job(setup=setup, after_step=f"seen += 4\n{earlier_rows}", end=end)
    assert "(seen) is 16, not 24" in failure(check(script, plans=1))


@pytest.mark.scheduled_only
def test_what_tells_only_of_the_start_or_of_the_time_is_no_failure(check):
    lines = {
        "setup": "began, source = time.time(), None",
        "resumed": "source = str(out / 'state.pt')",
        "before_step": "kept['source'] = source",
        "prepare": "(out / 'arguments').write_text(str((out / 'state.pt').exists()))",
        # Only a run that takes a second longer than usual is like a resumed one here.
        "end": "(out / 'summary').write_text(f'Slow {bool(first) or time.time() - began > 1}')",
    }
    checked = check(small_job(**lines), plans=1)
    assert checked, checked


@pytest.mark.scheduled_only
def test_right_results_pass_whatever_the_time(check):
    counts = {"setup": "kept['seen'] = 0", "after_step": "seen = kept['seen'] = kept['seen'] + 4"}
    end = "\n".join(text.strip().replace("\n        ", "\n") for text in RESULTS.values())
    end += '\n(out / "run.json").write_text(json.dumps({"resumed_from": first, "out": str(out)}))'
    checked = check(small_job(**counts, end=end), plans=2)
    assert checked, checked
    assert "it tells of the run: resumed_from in run.json" in str(checked)


@pytest.mark.scheduled_only
def test_a_value_that_changes_only_slowly_is_no_failure(check, tmp_path):
    # The first two runs happen to agree on it.
    setup = "today = len(list(out.parent.glob('*/*/trial.json'))) // 2"
    checked = check(small_job(setup=setup, after_step="kept['label'] = today"), plans=1)
    assert checked, checked


def test_a_counter_that_is_lost_fails_though_the_last_checkpoint_has_it_right(check):
    lines = {"setup": "bad = 0", "after_step": "bad = kept['bad'] = (bad + 1) * (step != 4)"}
    message = failure(check(small_job(**lines), plans=1))
    assert "in the checkpoint state.pt: other kept.bad is 2, not 4" in message


@pytest.mark.scheduled_only
def test_under_tolerance_a_wrong_result_fails_and_a_noisy_one_does_not(check):
    lines = {
        "setup": "import random",
        "before_step": "batch *= 1 + 1e-6 * random.SystemRandom().random()",
        "after_step": "kept['sum'] = kept.get('sum', 0) + loss.item()",
        "end": '(out / "mean.json").write_text(json.dumps({"mean": kept["sum"] / steps}))',
    }
    checked = check(small_job(**lines), plans=1, contract="tolerance")
    assert checked, checked
    lost = small_job(**lines, resumed="kept['sum'] = 0")
    assert "mean is" in failure(check(lost, plans=1, contract="tolerance"))


SCORE = "score = -abs(step - 1)"
KEEP_BEST = """
if score > best:
    best = score
    write(model.state_dict(), out / {name})
    for old in set(out.glob("best*.pt")) - {{out / {name}}} if {prunes} else ():
        old.unlink()
"""


def best_job(name, prunes=True, remembers=True, after_the_checkpoint=False):
    keep = KEEP_BEST.format(name=name, prunes=prunes)
    note = "kept['best'] = max(best, score)" * remembers
    save = [SCORE, note, *([SAVE, keep] if after_the_checkpoint else [keep, SAVE])]
    return small_job(setup="best = -9", resumed="best = kept.get('best', -9)", save="\n".join(save))


@pytest.mark.parametrize(
    ("name", "prunes", "words"),
    in_ci(
        1,
        [
            ('"best.pt"', True, "in the final file best.pt"),
            ('f"best-{step}.pt"', True, "ended without best-1.pt, and with best-3.pt in its place"),
            ('f"best-{step}.pt"', False, "ended with best-3.pt"),
        ],
    ),
)
def test_a_best_model_that_gives_way_to_a_worse_one_fails(check, name, prunes, words):
    assert words in failure(check(best_job(name, prunes, remembers=False), plans=1))


@pytest.mark.scheduled_only
def test_a_best_model_that_a_kill_loses_fails(check):
    inside_saves = {"families": ["kills inside a save"], "plans": 6}
    late = check(best_job('"best.pt"', after_the_checkpoint=True), **inside_saves)
    assert "ended without best.pt" in failure(late)
    checked = check(best_job('"best.pt"'), **inside_saves)
    assert checked, checked


@pytest.mark.scheduled_only
def test_a_best_model_of_an_unknown_format_must_not_be_torn(check):
    save = f"{SAVE}\nif step == 1: (out / 'export').write_bytes(bytes(100))"
    assert "export" in failure(check(small_job(save=save), kinds=["torn_write"], plans=3))


def test_results_in_a_new_folder_at_each_start_get_a_note(check):
    setup = "number = len(list(out.glob('run-*')))\n(folder := out / f'run-{number}').mkdir()"
    checked = check(small_job(setup=setup, end="write(model.weight, folder / 'w.pt')"), plans=1)
    assert checked, checked
    assert "what run-0/w.pt holds was in run-1/w.pt" in str(checked)


@pytest.mark.parametrize(
    ("opening", "verdict", "words"),
    in_ci(
        2,
        [
            ('"w", buffering=1', "fail", "erased 2 rows of the log loss.csv"),
            ('"a", buffering=1', "pass", "repeats the rows"),
            ('"a"', "pass", "lacks rows that a fault caught"),
        ],
    ),
)
def test_the_rows_of_a_log_are_counted(check, opening, verdict, words):
    setup = f'log = open(out / "loss.csv", {opening})'
    row = 'print(step, loss.item(), time.time(), sep=",", file=log)'
    checked = check(small_job(setup=setup, before_step="loss = batch.sum()\n" + row), plans=1)
    assert (checked.result.verdict, words in str(checked)) == (verdict, True), checked


@pytest.mark.scheduled_only
def test_a_tensorboard_log_that_is_removed_at_a_restart_fails(check):
    setup = """
    shutil.rmtree(out / "board", ignore_errors=True)
    (out / "board").mkdir()
    log = open(out / "board" / f"events.out.tfevents.{os.getpid()}", "ab", buffering=0)
    log.write(bytes(16))
    """
    script = small_job(setup=setup, before_step="log.write(bytes(15) + bytes([step + 1]))")
    assert "erased 2 rows" in failure(check(script, plans=1))


@pytest.mark.scheduled_only
def test_a_resume_from_the_best_model_loses_work(check):
    save = f"write(state, out / 'last.pt')\nif step == 1: {SAVE}"
    assert "its save of last.pt" in failure(
        check(small_job(save=save), families=["kills after a save"])
    )


@pytest.mark.scheduled_only
def test_other_numbers_in_a_log_get_a_note(check):
    row = 'with open(out / "log", "a") as log: print(step, step - first, file=log)'
    checked = check(small_job(after_step=row), plans=1)
    assert checked, checked
    assert "The last row of the log log has other numbers" in str(checked)


@pytest.mark.scheduled_only
def test_a_log_that_is_cut_back_to_its_checkpoint_passes(check):
    resumed = 'log.write_text("".join(log.read_text().splitlines(keepends=True)[:first]))'
    row = 'with log.open("a") as file: print(step, time.time(), file=file)'
    script = small_job(setup='log = out / "log"', resumed=resumed, before_step=row)
    checked = check(script, plans=1)
    assert checked, checked
    assert "The log" not in str(checked)


OVERWRITERS = {
    "cp": 'write(state, x := out / "x"); subprocess.run(["cp", x, out / "state.pt"])',
    "fork": 'if not os.fork(): torch.save(state, out / "state.pt"); os._exit(0)\nos.wait()',
    "tar": """
        write(state, out / "new")
        subprocess.run(f"tar c -C {out} new | tar xO > {out}/state.pt", shell=True)
    """,
    "native": """
        import ctypes, io
        torch.save(state, data := io.BytesIO())
        file = (libc := ctypes.CDLL(None)).creat(bytes(out / "state.pt"), 0o600)
        libc.write(file, data.getvalue(), data.tell()), libc.close(file)
    """,
}


@pytest.mark.parametrize("save", in_ci(1, OVERWRITERS))
@pytest.mark.scheduled_only
def test_a_save_is_known_to_have_finished_and_is_torn_whoever_writes_it(check, save):
    checked = check(small_job(save=save), plans=1)
    assert "no finished save was lost in 1 plan" in str(checked), checked
    torn = check(small_job(save=save), families=["torn writes"], plans=3)
    assert "the resume crashed" in failure(torn)
    assert "state.pt" in torn.result.causes[0].faults


IN_BACKGROUND = {
    "setup": """
    import copy, torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    steps, writing, bug = 8, None, "".join(arguments)
    done = sorted(out.glob("*/.metadata"))[: 1 if bug == "oldest" else None]
    weights, moments = get_state_dict(model, optimizer)
    if done:
        dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=done[-1].parent)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        first = int(done[-1].parent.name)
    """,
    "save": """
    writing and writing.result()
    for old in out.iterdir() if bug == "prunes" else ():
        shutil.rmtree(old)
    if bug != "stale" or not writing:
        weights, moments = copy.deepcopy(get_state_dict(model, optimizer))
    state = {"model": weights, "optimizer": moments}
    writing = dcp.async_save(state, checkpoint_id=out / str(step + 1))
    """,
    "end": "writing and writing.result()",
}


@pytest.mark.parametrize(
    ("bug", "family", "words"),
    in_ci(
        2,
        [
            ("", "kills after a save", "no finished save was lost in 1 plan"),
            ("oldest", "kills after a save", "Lost work: the job resumed at step 2"),
            ("prunes", "torn writes", "Lost work: the job started again from step 0"),
            ("stale", "kills after a save", "the save of step 4 holds step 2's state"),
        ],
    ),
)
def test_a_save_in_the_background_is_judged(check, bug, family, words):
    checked = check(small_job(**IN_BACKGROUND), bug, families=[family], plans=1)
    assert (bool(checked), words in str(checked)) == (not bug, True), checked


@pytest.mark.scheduled_only
def test_many_like_files_are_struck_at_a_few(check):
    save = f"for shard in range(100): torch.save(step, out / f'shard-{{shard}}.pt')\n{SAVE}"
    checked = check(small_job(save=save), plans=1)
    struck = set(re.findall(r"shard-[0-9]+", " ".join(checked.result.untried)))
    assert {"shard-0", "shard-99"} < struck
    assert len(struck) < 6


def test_a_list_of_files_that_was_cut_is_refused(check):
    checked = check(small_job(), plans=1)
    (checked.folder / "target/1/files.jsonl").write_text("")
    with pytest.raises(UnreadableError, match=r"files\.jsonl"):
        verify(checked.folder)
