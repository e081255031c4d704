import json

import pytest

from unscathed.core.errors import UnreadableError
from unscathed.trainer.rollout.sources import Recorded
from unscathed.trainer.rollout.task import ByteTokenizer, Task, advantages, grade

CLEAN = '{"prompt": "2+3=", "answer": "5"}\n{"prompt": "é?", "answer": "1.50", "id": 2}\n'


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "p").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Task(tmp_path / "p", ByteTokenizer())

    return load


def test_only_the_answers_tokens_and_the_end_are_sampled(load):
    task = load(CLEAN)
    assert (bytes(task.allowed), task.new_tokens, task.longest) == (b"\0.015", 5, 9)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("prompt", "Prompt").replace('"1.50"', "1.50").strip(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, content):
    assert load(content).content() == load(CLEAN).content()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("\n", "holds no prompts"),
        (CLEAN + "2+2=4", "line 3 is not JSON"),
        ("[" * 100_000, "line 1 is not JSON"),
        ('[["prompt", "a"], ["answer", "b"]]', "is not an object"),
        ('{"prompt": "a"}', "needs one 'answer'"),
        ('{"prompt": "a", "PROMPT": "b", "answer": "c"}', "needs one 'prompt'"),
        ('{"prompt": "a", "answer": " "}', "the answer has 0 tokens"),
        (json.dumps({"prompt": "a" * 513, "answer": "b"}), "Use 1 to 512"),
    ],
    ids=range(8),
)
def test_a_mistake_is_named(load, content, words):
    with pytest.raises(UnreadableError, match=words):
        load(content)


@pytest.mark.parametrize(
    ("answer", "replies"), [("12", ["12", "11", "7", "120", "x"]), ("cat", ["cat", "cab", "c", ""])]
)
def test_a_nearer_reply_earns_more(answer, replies):
    rewards = [grade(reply, answer) for reply in replies]
    assert (rewards[0], rewards[-1]) == (1, 0)
    assert rewards == sorted(set(rewards), reverse=True)


def test_advantages_are_relative_to_the_group():
    assert advantages([0.2, 0.4]) == pytest.approx([-1, 1], abs=1e-4)
    assert advantages([0.5, 0.5]) == [0, 0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"--seed": "0"', '"--seed": "1"', "recorded with another --seed"),
        ("[53]", "[54]", "cut or damaged"),
        ("1.0", "1e308", "cut or damaged"),
        ('"a"', "null", "cut or damaged"),
        ("-0.5", "NaN", "cut or damaged"),
        ("]}]}", "", "cut or damaged"),
    ],
)
def test_recorded_rollouts_that_do_not_fit_are_refused(load, tmp_path, old, new, words):
    recorded = Recorded(tmp_path, load(CLEAN), {"--seed": "0"})
    rows = {"samples": "a", "completions": [53], "log_probabilities": [-0.5], "rewards": 1.0}
    recorded.store(0, [{"prompt": list(b"2+3="), **{k: [v] * 8 for k, v in rows.items()}}] * 6)
    assert recorded.batch(0)[0]["advantages"] == [0] * 8
    path = tmp_path / "step_0.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UnreadableError, match=words):
        recorded.batch(0)
