import json
import os
import shutil

import numpy as np
import pytest
from safetensors.torch import save_file

from support.records import SyntheticRun
from support.tensor_files import failures, held, random, refused, saved, statuses
from unscathed.comparison import compare_dumps
from unscathed.core import UnreadableError

X = random(3)


@pytest.fixture
def sides(tmp_path):
    for side in "ab":
        saved(tmp_path / side / "step_1/model.pt", {"w": X})
        saved(tmp_path / side / "step_1/adam.pt", {"m": X})
        np.save(tmp_path / side / "tokens.npy", np.arange(3))
    return tmp_path / "a", tmp_path / "b"


def test_each_file_is_a_prefix_whatever_its_format(sides):
    (sides[1] / "step_1/model.pt").unlink()
    save_file({"w": X}, sides[1] / "step_1/model.safetensors")
    assert statuses(*sides) == dict.fromkeys(
        ["step_1/adam/m", "step_1/model/w", "tokens"], "identical"
    )


def test_an_absent_file_fails(sides):
    (sides[1] / "step_1/adam.pt").unlink()
    (sides[1] / "tokens.npy").unlink()
    assert failures(*sides) == dict.fromkeys(["step_1/adam/m", "tokens"], "missing_in_target")


def test_files_that_differ_only_in_suffix_are_both_compared(sides):
    for sign, side in zip((1, -1), sides, strict=True):
        saved(side / "step_1/model.bin", {"w": sign * X})
    assert failures(*sides) == {"step_1/model.bin/w": "different"}


def test_text_is_compared_but_not_that_of_console_logs(sides):
    for number, side in enumerate(sides):
        (side / "latest.txt").write_text(str(number))
        (side / "config.json").write_bytes([b"{\n}", b"\xef\xbb\xbf{\r\n}\r\n"][number])
        (side / "train.log").write_text(str(number))
    report = compare_dumps(*sides)
    assert [tensor.name for tensor in report.failures] == ["latest.txt"]
    assert "the text of train.log" in report.warnings[0]


@pytest.mark.parametrize(("other", "passes"), [(b"\0\1", True), (b"\0\2", False), (None, False)])
def test_a_file_in_an_unknown_format_passes_only_with_equal_bytes(sides, other, passes):
    (sides[0] / "state.h5").write_bytes(b"\0\1")
    if other:
        (sides[1] / "state.h5").write_bytes(other)
    assert failures(*sides) == ({} if passes else {"state.h5": "unreadable"})


def test_links_are_followed_but_not_in_circles_and_a_pipe_is_not_waited_for(sides, tmp_path):
    shutil.move(sides[1] / "step_1", tmp_path / "elsewhere")
    (sides[1] / "step_1").symlink_to(tmp_path / "elsewhere")
    for side in sides:
        (side / "loop").symlink_to(side)
        os.mkfifo(side / "pipe")
    assert list(statuses(*sides).values()) == ["identical"] * 5


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("model.bin", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        ("model.pt", b"", "is empty"),
        ("model.bin", b"", "is empty"),
        ("model.gguf", b"", "is empty"),
        ("model.SAFETENSORS", b"<html>Not found</html>", "not in a format that unscathed reads"),
    ],
)
def test_a_tensor_file_that_is_none_stops_the_diff(sides, name, data, cause):
    (sides[0] / name).write_bytes(data)
    refused(sides[0], cause, naming=sides[0] / name)
    refused(sides[0] / name, cause)


def test_text_under_a_binary_s_name_is_not_let_off_as_a_note(sides):
    (sides[0] / "model.bin").write_text("Entry not found")
    assert failures(*sides) == {"model.bin": "unreadable"}


def test_tensors_under_a_log_s_name_are_compared(sides):
    for sign, side in zip((1, -1), sides, strict=True):
        saved(side / "attention.out", {"w": sign * X})
    assert failures(*sides) == {"attention/w": "different"}


def test_a_link_to_a_hidden_folder_is_followed(sides):
    for sign, side in zip((1, -1), sides, strict=True):
        saved(side / ".store/1/model.pt", {"w": sign * X})
        (side / "latest").symlink_to(".store/1")
    assert failures(*sides) == {"latest/model/w": "different"}


def test_a_log_of_metrics_is_paired_by_step(sides):
    (sides[0] / "log.jsonl").write_text('{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n')
    assert set(failures(*sides).values()) == {"missing_in_target"}
    (sides[1] / "log.csv").write_text("step,loss\n2,1.001\n1,2\n")
    assert failures(*sides) == {"log/loss@step=2": "different"}
    assert compare_dumps(*sides, rules={"log/loss": "max_abs < 0.01", ".*": "mismatched == 0"})
    (sides[0] / "log.jsonl").write_text('{"step": 1, "loss": 2}\n{"step": 2, "lo')
    refused(sides[0], "line 2 is not JSON", naming=sides[0] / "log.jsonl")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.jsonl", '{"a": 1}\n{"a": 2}'),
        ("a.csv", "step,what\nmix,flour"),
        ("a.json", '{"step": 1}'),
    ],
)
def test_other_text_is_not_taken_for_a_log(sides, name, text):
    for side in sides:
        (side / name).write_text(text)
    assert statuses(*sides)[name] == "identical"


def test_text_that_differs_shows_where(sides):
    for number, side in enumerate(sides):
        config = {"name": "x" * 100, "layers": 12 + number, "width": 8}
        (side / "config.json").write_text(json.dumps(config, indent=1))
    text = str(compare_dumps(*sides))
    assert """' "layers": 12,', target ' "layers": 13,'  compared as text, at line 3""" in text


def test_nothing_is_never_equal_to_nothing(tmp_path):
    refused(tmp_path, "is an empty folder")
    (tmp_path / "readme.txt").write_text("x")
    refused(tmp_path, "holds no tensor files")
    refused(saved(tmp_path / "a.pt", {}), "holds no tensors and no values")
    refused(tmp_path / "absent", "No such file")


def test_a_run_s_sides_are_equal_step_by_step_despite_a_shrink(tmp_path):
    folder = SyntheticRun(tmp_path / "run").write()
    assert len(statuses(folder / "baseline", folder / "target")) > 50
    assert failures(folder / "baseline", folder / "target") == {}
    assert failures(folder / "baseline/phase_b", folder / "target/phase_b") == {}
    assert any("side=target" in name for name in held(folder))


def test_a_run_s_healed_cell_is_compared_with_the_values_of_its_dumps(tmp_path):
    run = SyntheticRun(tmp_path / "run")
    run.report(step=3, cell=1, rank=0)["state"]["optimizer", "w/exp_avg", None] *= 0
    (found,) = compare_dumps(run.write() / "baseline", run.folder / "target").failures
    assert found.name.startswith("optimizer/w/exp_avg@phase=phase_b,step=3,shard=pp0,cell=1")
    assert found.pattern == "all zeros in the target"


def test_a_run_with_a_silent_rank_does_not_equal_itself(tmp_path):
    run = SyntheticRun(tmp_path / "run")
    run.drop([run.report(step=3, cell=1, rank=0)])
    assert set(failures(run.write() / "target", run.folder / "target").values()) == {"unreadable"}


def test_a_run_that_lost_a_dump_is_refused(tmp_path):
    folder = SyntheticRun(tmp_path / "run").write()
    (dump := min(folder.glob("target/phase_a/dumps/*"))).unlink()
    with pytest.raises(UnreadableError, match=dump.name):
        compare_dumps(folder / "baseline", folder / "target")
