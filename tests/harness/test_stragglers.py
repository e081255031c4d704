import codecs
import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from support.timings import simulate, slowing, store
from unscathed.harness.cli.commands import app
from unscathed.profiler import Profiler


def stragglers(*arguments):
    return CliRunner().invoke(app, ["stragglers", *map(str, arguments)])


@pytest.mark.parametrize(
    ("records", "code", "words"),
    [
        (simulate(), 0, "No straggler in 40 steps of 4 ranks"),
        (simulate(change=slowing("data", 9), noise=0), 1, "cell 1 rank 0: data takes 9.00x as"),
        (simulate(steps=range(3)), 3, "Too little evidence"),
        ([], 2, "has no timings"),
    ],
    ids=["healthy", "slow", "short", "empty"],
)
def test_the_exit_code_is_the_verdict(tmp_path, records, code, words):
    answer = stragglers(store(tmp_path, records))
    assert (answer.exit_code, words in answer.output) == (code, True)


def test_json_and_tensorboard(tmp_path):
    change = slowing("backward", 1.5, when=lambda step: step >= 20)
    folder = store(tmp_path / "timings", simulate(change=change, noise=0))
    answer = stragglers(folder, "--json", "--tensorboard", tmp_path / "board")
    (one,) = json.loads(answer.stdout)["stragglers"]
    wanted = {"cell": 1, "rank": 0, "stage": "backward", "slowdown": 1.5, "cause": "compute"}
    assert wanted.items() <= one.items()
    counts = EventAccumulator(str(tmp_path / "board")).Reload().Scalars("stragglers/count")
    assert [point.value for point in counts] == [0] * 20 + [1] * 20


def test_a_file_that_an_editor_has_saved_reads_the_same(tmp_path):
    clean = stragglers(store(tmp_path, simulate(change=slowing("forward", 2))), "--json").stdout
    for path in tmp_path.iterdir():
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert stragglers(tmp_path, "--json").stdout == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"step": 3,', '"step": -3,', "jsonl:4 is damaged: step"),
        ('"step": 3,', '"step": 3,,', "jsonl:4 is not a line of JSON"),
        ('"tokens": 4096', '"tokens": NaN', "jsonl:1 is damaged: tokens"),
        ('"format": 1', '"format": 2', "has format 2"),
    ],
)
def test_damage_is_named(tmp_path, old, new, words):
    path = next(store(tmp_path, simulate()).iterdir())
    path.write_text(path.read_text().replace(old, new))
    answer = stragglers(tmp_path)
    assert (answer.exit_code, words in answer.stderr) == (2, True)


def test_a_stages_name_stays_text(tmp_path):
    records = simulate(change=lambda record: record["stages"].update({"\x1b[2J\ud800": 0.1}))
    assert "\\x1b[2J\\ud800" in stragglers(store(tmp_path, records)).stdout


def test_the_trace_nests_its_spans_and_sets_a_wrong_clock_right(tmp_path):
    records = []
    for cell in (0, 1):
        profiler = Profiler(records.append, cell=cell)
        for step in range(3):
            profiler.begin_step(step)
            with profiler.stage("forward"), profiler.communication("tp"):
                sum(range(10_000))
        profiler.close()
    for record in records:
        record["start"] = 1e9 + 10 * record["step"] + 7200 * record["cell"]
    trace = tmp_path / "trace.json"
    assert stragglers(store(tmp_path / "timings", records), "--trace", trace).exit_code == 3
    spans = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    for pid in (1, 2):
        own = [span for span in spans if span["pid"] == pid and span["name"] != "gc"]
        assert [span["name"] for span in own[3:6]] == ["step 1", "forward", "communication tp"]
        assert own[3]["ts"] == 10_000_000
        edges = [span["ts"] for span in own[3:6]] + [s["ts"] + s["dur"] for s in own[5:2:-1]]
        assert edges == sorted(edges)
    before = trace.read_bytes()
    assert "exists" in stragglers(tmp_path / "timings", "--trace", trace).stderr
    assert trace.read_bytes() == before
