"""Exit 0 means that nothing differs: in a folder's other files, and in an object's traits."""

import os
import shutil
from collections import OrderedDict, defaultdict
from pathlib import Path

import pytest
import torch
from torch import nn

from support.tensor_files import (
    as_distributed,
    as_safetensors,
    failures,
    filled,
    link_to,
    manifest_of,
    random,
    saved,
)
from unscathed.comparison import assert_same, compare_dumps

X = random(5)
LOG = "step,loss\n1,0.5\n"
SAVES = {"10/net.pt": {"w": X}, "20/net.pt": {"w": X}, "10.pt": {"w": X}, "20.pt": {"w": X}}


def layers(*names):
    torch.manual_seed(0)
    made = {"norm": nn.LayerNorm(2), "tanh": nn.Tanh(), "out": nn.Linear(2, 2)}
    return nn.Sequential(OrderedDict((name, made[name]) for name in names))


def with_epoch(mapping, epoch):
    mapping.epoch = epoch
    return mapping


class Key:
    def __init__(self, number):
        self.number = number


class Stages(OrderedDict):
    pass


class Set:
    """Pickled with a state setter, as cloudpickle's functions are."""

    def __init__(self, number=0):
        self.number = number

    def __reduce__(self):
        return Set, (), self.number, None, None, Set.__init__


FOLDERS = {
    "state.json": ({"state.json": '{"seen": 9}'}, {}),
    "loader/0.json": ({"loader/0.json": "{}"}, {}),
    "empty/": ({"empty": lambda path: path.mkdir()}, {}),
    "nothing.pt": ({"nothing.pt": {}}, {}),
    "pipe": ({"pipe": lambda path: os.mkfifo(path)}, {}),
    "job-*.out": ({"job-81234.out": "started"}, {}),
    "slurm-*.err": ({"slurm-7001.err": "", "slurm-7002.err": ""}, {"slurm-7003.err": ""}),
    "answers.out": ({"answers.out": "yes"}, {"answers.out": "no"}),
    "part-20002.out": ({"part-20001.out": "", "part-20002.out": ""}, {"part-20001.out": ""}),
    "avg/__suffix__": ({"avg.pt": {"w": X}}, {"avg.old": {"w": X}}),
    "m/__suffix__": ({"m.csv": LOG}, {"m.old": LOG}),
    "lead/word": tuple({"lead.csv": f'step,word\n1,"{word}"'} for word in (" b", "b")),
    "tail/word": tuple({"tail.csv": f'step;word\n1; "{word}"'} for word in ('b"";\t', 'b"";')),
    ".done": ({".done": ""}, {}),
    ".avg.pt/w": ({".avg.pt": {"w": X}}, {".avg.pt": {"w": -X}}),
    ".old/net.pt/w": ({".old/net.pt": {"w": X}}, {".old/net.pt": {"w": -X}}),
    ".cut.pt": ({".cut.pt": b"PK\3\4a"}, {".cut.pt": b"PK\3\4b"}),
    "card.md": ({"card.md": "loss 1"}, {"card.md": "loss 2"}),
    "run.log/loss": ({"run.log": LOG}, {"run.log": LOG.replace("5", "6")}),
    "last": ({**SAVES, "last": link_to("10")}, {**SAVES, "last": link_to("20")}),
    "best": ({**SAVES, "best": link_to("10")}, SAVES),
    "gone": ({"gone": link_to("10")}, {"gone": link_to("20")}),
    "last.pt.__link__": tuple({**SAVES, "last.pt": link_to(to)} for to in ("10.pt", "20.pt")),
    "first.txt": ({"first.txt": "\nb\n"}, {"first.txt": "b\n"}),
    "last.txt": ({"last.txt": "ab "}, {"last.txt": "ab"}),
    "return.txt": ({"return.txt": "a\r\nb"}, {"return.txt": "a\nb"}),
    "mark.txt": ({"mark.txt": "\ufeffa"}, {"mark.txt": "a"}),
    "a/__remarks__": ({"a.csv": f"seed,1\n{LOG}"}, {"a.csv": f"seed,2\n{LOG}"}),
    "b/__remarks__": tuple({"b.jsonl": f'# seed {n}\n{{"step": 1, "x": 2}}'} for n in (1, 2)),
    "c/__index__": tuple({"c.csv": f",step,loss\n{n},1,2"} for n in (17, 18)),
    "dcp/w.requires_grad": tuple(
        {"dcp": as_distributed({"w": nn.Parameter(X, flag)})} for flag in (True, False)
    ),
    "d/__metadata__.rank": (
        {"d.safetensors": as_safetensors({"w": X}, rank="8")},
        {"d.safetensors": as_safetensors({"w": X})},
    ),
}
OBJECTS = {
    "_modules.__order__": (layers("norm", "tanh"), layers("tanh", "norm")),
    "_metadata": (layers("norm", "tanh").state_dict(), layers("tanh", "norm").state_dict()),
    "__order__": (OrderedDict(a=X, b=X), OrderedDict(b=X, a=X)),
    "s.__order__": ({"s": Stages(a=X, b=X)}, {"s": Stages(b=X, a=X)}),
    "__dict__.epoch": tuple(with_epoch(OrderedDict(w=X), n) for n in (1, 2)),
    "p.requires_grad": tuple({"p": nn.Parameter(X, flag)} for flag in (True, False)),
    "#0.__key__.number": ({Key(1): X}, {Key(2): X}),
}
ONLY_IN_FILES = {
    "t.requires_grad": ({"t": X.clone().requires_grad_()}, {"t": X}),
    "b.persistent": tuple({"b": nn.Buffer(X.clone(), persistent=flag)} for flag in (True, False)),
    "s.3.__path__": ({"s": {3: X}}, {"s": {"3": X}}),
    "3.__path__": ({3: X}, {"3": X}),
    "s.w.__path__": ({"s": {"w": X, "v": X}}, {"s.w": X, "s": {"v": X}}),
    "s.0.__path__": ({"s": [X]}, {"s": {0: X}}),
    "ema.__empty__": ({"w": X, "ema": {}}, {"w": X}),
    "default_factory": (defaultdict(int, w=X), defaultdict(list, w=X)),
    "s.__state__": ({"s": Set(1)}, {"s": Set(2)}),
}


def assert_only_difference(name, a, b):
    for sides in ((a, b), (b, a), (manifest_of(a), b), (manifest_of(a), manifest_of(b))):
        assert list(failures(*sides)) == [name]
    assert compare_dumps(a, a)
    assert compare_dumps(manifest_of(a), a)


@pytest.mark.filterwarnings("ignore:torch.distributed")
@pytest.mark.parametrize("name", FOLDERS)
def test_whatever_differs_in_two_folders_of_one_kind_fails(tmp_path, name):
    a, b = (
        filled(tmp_path / side, {"net.pt": {"w": X}, **files})
        for side, files in zip("ab", FOLDERS[name], strict=True)
    )
    assert_only_difference(name, a, b)


@pytest.mark.parametrize("name", OBJECTS | ONLY_IN_FILES)
def test_whatever_differs_in_two_pickles_fails(tmp_path, name):
    x, y = (OBJECTS | ONLY_IN_FILES)[name]
    assert_only_difference(name, saved(tmp_path / "a.pt", x), saved(tmp_path / "b.pt", y))


@pytest.mark.parametrize("name", OBJECTS)
def test_it_also_fails_in_memory(tmp_path, name):
    x, y = OBJECTS[name]
    file = saved(tmp_path / "a.pt", x)
    assert (list(failures(file, y)), failures(file, x)) == ([name], {})


def test_a_lone_checkpoint_under_another_name_is_another_file(tmp_path):
    a, b = (filled(tmp_path / str(n), {f"step_{n}/net.pt": {"w": X}}) for n in (1, 2))
    assert_only_difference("__checkpoint__", a, b)


@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_traits_do_not_count_against_a_format_that_has_no_place_for_them(tmp_path):
    state = OrderedDict(b=nn.Buffer(X.clone()), a=nn.Parameter(X), state={})
    tensors = {"a": X, "b": X.clone()}
    filled(tmp_path, {"a.pt": state, "b": as_safetensors(tensors), "c": as_distributed(tensors)})
    for other in (tmp_path / "b", tmp_path / "c", tensors):
        report = compare_dumps(tmp_path / "a.pt", other)
        assert (report.verdict, len(report.tensors), report.warnings) == ("pass", 2, ())


def test_each_file_of_a_folder_is_held_to_its_own_format(tmp_path):
    a = filled(tmp_path / "a", {"net.pt": {"w": nn.Parameter(X)}, "adam.pt": {"m": X}})
    b = filled(tmp_path / "b", {"net.safetensors": as_safetensors({"w": X}), "adam.pt": {"m": X}})
    assert compare_dumps(a, b)


def test_nesting_counts_only_within_a_format_and_under_one_name(tmp_path):
    documents = {"a.json": '{"s": {"0": 5}}', "b.json": '{"s.0": 5}'}
    filled(tmp_path, {"a.pt": {"s": {0: 5}}, "b.pt": {"run": {"s": {0: 5}}}, **documents})
    assert list(failures(*(tmp_path / name for name in documents))) == ["s.0.__path__"]
    for name in documents:
        assert compare_dumps(tmp_path / "a.pt", tmp_path / name)
    assert compare_dumps(tmp_path / "a.pt", tmp_path / "b.pt", rename={"run.": ""})


def test_a_log_equals_one_in_another_form_or_with_padding(tmp_path):
    a = filled(tmp_path / "a", {"m.csv": 'step, n ,"word"\n1, 007 , " b" \n'})
    b = filled(tmp_path / "b", {"m.jsonl": '{"step": 1, "n": 7, "word": " b"}'})
    assert str(compare_dumps(a, b)) == "PASS  2 compared: 2 identical"


@pytest.mark.parametrize("name", ["nohup.out", "r0_stderr.err", "logs/fit.out", "fit.log"])
def test_the_text_of_a_console_log_is_left_out(tmp_path, name):
    a, b = (filled(tmp_path / side, {"net.pt": {"w": X}, name: side}) for side in "ab")
    with pytest.warns(UserWarning, match=f"the text of {name}"):
        assert_same(a, b)


def test_traits_follow_a_rename_and_an_exclude(tmp_path):
    a = saved(tmp_path / "a.pt", {"module.w": nn.Parameter(X), "n": 1})
    same, frozen = (
        saved(tmp_path / f"{flag}.pt", {"w": nn.Parameter(X, flag), "n": 1})
        for flag in (True, False)
    )
    assert compare_dumps(a, same, rename={"module.": ""})
    assert list(failures(a, frozen, rename={"module.": ""})) == ["w.requires_grad"]
    assert compare_dumps(same, frozen, exclude="w")


def test_a_lone_parameter_pairs_with_the_other_side_s(tmp_path):
    lone = saved(tmp_path / "a.pt", nn.Parameter(X))
    assert compare_dumps(lone, saved(tmp_path / "b.pt", {"w": nn.Parameter(X)}))
    assert not compare_dumps(lone, saved(tmp_path / "c.pt", nn.Parameter(X, False)))


def test_a_copy_of_a_folder_with_absolute_links_and_logs_of_its_own_passes(tmp_path):
    for side, job in (("a", 5001), ("b", 5002)):
        links = {"last": link_to(tmp_path / side / "20")}
        logs = {f"job-{job}.out": side, f"events.out.tfevents.{job}.{side}": side}
        filled(tmp_path / side, SAVES | links | logs)
    assert compare_dumps(tmp_path / "a", tmp_path / "b")


LEFT_OUT = {
    "config.json": ({"config.json": "{}"}, "net.safetensors"),
    ".DS_Store": ({".DS_Store": b"\0"}, "net.pt"),
    ".git/": ({".git/HEAD": "ref"}, "net.pt"),
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_assert_same_warns_of_what_is_left_out(tmp_path, name):
    extra, other = LEFT_OUT[name]
    a = filled(tmp_path / "a", {"net.pt": {"w": X}, **extra})
    b = filled(tmp_path / "b", {other: {"w": X} if ".pt" in other else as_safetensors({"w": X})})
    with pytest.warns(UserWarning, match=f"Not compared.*{name}") as caught:
        assert_same(a, b)
    assert Path(caught[0].filename) == Path(__file__)


def test_a_title_on_one_side_alone_still_reads_as_a_clean_log(tmp_path):
    a, b = (filled(tmp_path / s, {"m.csv": t}) for s, t in (("a", LOG), ("b", f"Run 7,\n\n{LOG}")))
    for sides in ((a, b), (a / "m.csv", b / "m.csv")):
        assert str(compare_dumps(*sides)) == "PASS  1 compared: 1 identical"


def test_a_manifest_that_travels_in_its_folder_is_no_file_on_one_side(tmp_path):
    folder = filled(tmp_path / "a", {"net.pt": {"w": X}})
    shutil.copy(manifest := manifest_of(folder), folder)
    assert compare_dumps(manifest, folder)
    (folder / "other.json").write_text("{}")
    assert list(failures(manifest, folder)) == ["other.json"]
