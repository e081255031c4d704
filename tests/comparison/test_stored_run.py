"""A run folder that was damaged, edited or copied after it was written."""

import codecs
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.records import SyntheticRun
from unscathed.comparison import verify
from unscathed.comparison.history.event_files import EventReader
from unscathed.core import UnreadableError
from unscathed.core.record.events import EVENT

RANK_FILE = "target/phase_b/events/cell1_rank1.jsonl"


@pytest.fixture
def folder(run):
    return run.write()


def a_dump(folder):
    return next(folder.glob("target/phase_b/dumps/cell1_rank0_step3_*"))


def edit_plan(folder, **changes):
    plan = json.loads((folder / "plan.json").read_text())
    (folder / "plan.json").write_text(json.dumps(plan | changes))


def test_a_flipped_bit_in_a_dump_fails(folder, expect):
    data = bytearray(a_dump(folder).read_bytes())
    data[-1] ^= 1
    a_dump(folder).write_bytes(data)
    expect(verify(folder), "record", "fail", "step 3, cell 1 rank 0: gradients w in dumps/")


@pytest.mark.parametrize("keep", [0, 4, 40, -1])
def test_a_cut_dump_is_not_a_pass(folder, expect, keep):
    a_dump(folder).write_bytes(a_dump(folder).read_bytes()[:keep])
    expect(verify(folder), "record", "inconclusive", a_dump(folder).name)


def test_a_deleted_dump_is_not_a_pass(folder, expect):
    a_dump(folder).unlink()
    expect(verify(folder), "record", "inconclusive", "No such file")


def test_a_dump_that_was_never_made_is_not_a_pass(run, expect):
    run.report(step=4, cell=0, rank=0)["dump"] = None
    expect(run.judge(), "record", "inconclusive", "the plan asks for a dump")


def test_a_missing_rank_is_named_and_raises_no_false_alarm(folder, expect):
    (folder / RANK_FILE).unlink()
    result = verify(folder)
    expect(result, "state", "inconclusive", "cell 1 rank 1 is a member, but left no record")
    expect(result, "record", "inconclusive", "lacks 4 events")
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("sides", ["target", "*"])
def test_an_empty_record_passes_no_check(folder, expect, sides):
    for path in folder.glob(f"{sides}/*/events/*"):
        path.write_text("")
    result = verify(folder)
    expect(result, "record", "inconclusive", "has an empty record")
    assert {check.verdict for check in result.checks} == {"inconclusive", "skipped"}


def test_a_side_that_was_never_run_passes_no_check(folder, expect):
    shutil.rmtree(folder / "target")
    result = verify(folder)
    expect(result, "state", "inconclusive", "target/phase_a has not been run")
    assert {check.verdict for check in result.checks} == {"inconclusive", "skipped"}


def test_the_baseline_copied_over_the_target_is_not_a_pass(folder, expect):
    shutil.rmtree(folder / "target/phase_a")
    shutil.copytree(folder / "baseline/phase_a", folder / "target/phase_a")
    expect(verify(folder), "record", "inconclusive", "another side or phase")


def test_a_line_cut_short_by_a_kill_is_a_hole(folder, expect):
    (folder / RANK_FILE).write_bytes((folder / RANK_FILE).read_bytes()[:-9])
    expect(verify(folder), "record", "inconclusive", "lacks 1 event")


def test_a_mark_crlf_and_blank_lines_change_nothing(folder):
    clean = verify(folder)
    for path in [folder / "plan.json", *folder.glob("*/*/events/*")]:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert verify(folder) == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("not json", "cell1_rank1.jsonl:5 is not a line of JSON"),
        ("[" * 100_000, "cell1_rank1.jsonl:5 is not a line of JSON"),
        ('{"seq": 1, "t": 0, "event": "commit"}', ":5 is damaged: commit.step: Field required"),
        ('{"seq": 1, "t": 0, "event": "process", "format": 2}', "has format 2; this release"),
    ],
    ids=["text", "nesting", "field", "format"],
)
def test_a_line_that_cannot_be_read_is_named(folder, line, message):
    with (folder / RANK_FILE).open("a") as file:
        file.write(line + "\n")
    with pytest.raises(UnreadableError, match=message):
        verify(folder)


@pytest.mark.parametrize(
    ("sound", "damaged", "message"),
    [
        ('"shape":[8]', '"shape":[-8]', "entries.0.shape.0: Input should be greater"),
        ('"part":"weights"', '"part":["weights"]', "entries.0.part: Input should be"),
        ('"name":"w",', '"name":"w","value":"1",', "entries.0: .*either a digest or a value"),
        ('"entries":[', '"entries":[7,', "entries.0: Input should be"),
        ('"cell":1', '"cell":-1', "cell: Input should be greater"),
    ],
)
def test_an_entry_is_validated_though_other_ranks_have_its_like(folder, sound, damaged, message):
    path = folder / RANK_FILE
    path.write_text(path.read_text().replace(sound, damaged, 1))
    with pytest.raises(UnreadableError, match=f"rank1.jsonl:1 is damaged: evidence.{message}"):
        verify(folder)


@given(data=st.data())
def test_a_line_that_is_read_in_pieces_means_what_it_does_whole(tmp_path_factory, data):
    entry = '{"part":"lr","name":"a","value":"1"}'
    line = (
        '{"seq":0,"t":0,"event":"evidence","step":0,"attempt":0,"cell":0,"rank":0,"shard":"s",'
        f'"entries":[{entry},{entry}],"samples":["x"]}}'
    )
    marks = ["", "},{", ',"entries":[]', f',"entries":[{entry}],"samples":[]', '"', "{", "}", "\\"]
    at = data.draw(st.integers(0, len(line)))
    edited = (
        line[:at] + data.draw(st.sampled_from(marks)) + line[at + data.draw(st.integers(0, 1)) :]
    )
    (path := tmp_path_factory.mktemp("events") / "rank.jsonl").write_text(f"{line}\n{edited}\n")
    try:
        whole = EVENT.validate_python(json.loads(edited))
    except ValueError:
        with pytest.raises(UnreadableError, match=r"rank\.jsonl:2"):
            list(EventReader().read(path))
    else:
        assert list(EventReader().read(path))[1] == whole


def test_a_dump_outside_the_run_is_refused(folder):
    path = folder / RANK_FILE
    path.write_text(path.read_text().replace('"dumps/', '"dumps/../../'))
    with pytest.raises(UnreadableError, match="dump: String should match"):
        verify(folder)


def test_a_plan_from_a_later_release_is_refused(folder):
    edit_plan(folder, format=2)
    with pytest.raises(UnreadableError, match="has format 2"):
        verify(folder)


@pytest.mark.parametrize("checks", [[], ["record"], ["state", "telepathy"]])
def test_a_plan_with_no_check_or_an_unknown_one_does_not_pass(folder, checks):
    edit_plan(folder, checks=checks)
    assert verify(folder).verdict == "inconclusive"


def test_a_users_comparison_that_never_ran_is_not_a_pass(tmp_path, expect):
    result = SyntheticRun(tmp_path, has_compare_fn=True).judge()
    expect(result, "compare_fn", "inconclusive", "has not been run")


@given(data=st.data())
def test_losing_any_one_line_is_inconclusive(tmp_path_factory, data):
    folder = SyntheticRun(tmp_path_factory.mktemp("run")).write()
    path = data.draw(
        st.sampled_from(sorted(p.relative_to(folder) for p in folder.rglob("*.jsonl")))
    )
    lines = (folder / path).read_text().splitlines(keepends=True)
    del lines[data.draw(st.integers(0, len(lines) - 1))]
    (folder / path).write_text("".join(lines))
    assert verify(folder).verdict == "inconclusive"


@given(data=st.data())
def test_any_flipped_bit_in_any_committed_tensor_fails_at_its_step(tmp_path_factory, data):
    run = SyntheticRun(tmp_path_factory.mktemp("run"))
    reports = [
        r for r in run.everywhere("evidence", "target") if (r["step"], r["attempt"]) != (2, 0)
    ]
    report = reports[data.draw(st.integers(0, len(reports) - 1))]
    key = data.draw(st.sampled_from([key for key in report["state"] if key[0] != "lr"]))
    report["state"][key].view("u1")[data.draw(st.integers(0, 31))] ^= 1 << data.draw(
        st.integers(0, 7)
    )
    result = run.judge()
    at = result.first_divergence
    assert result.verdict == "fail"
    assert (at.step, at.cell, at.rank) == (report["step"], report["cell"], report["rank"])
    assert at.part == key[0]
