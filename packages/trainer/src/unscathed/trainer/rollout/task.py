"""The prompts, their tokens, and the reward for a completion."""

import difflib
import json
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from unscathed.core.errors import UnreadableError
from unscathed.trainer.corpus import read_data

_PROMPT_TOKENS, _ANSWER_TOKENS, _PROMPTS = 512, 64, 100_000
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?")


class Tokenizer(Protocol):
    end: int

    def encode(self, text: str, *, is_start: bool) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


class ByteTokenizer:
    end = 0

    def encode(self, text: str, *, is_start: bool) -> list[int]:
        return list(text.encode())

    def decode(self, tokens: Sequence[int]) -> str:
        return bytes(tokens).decode(errors="replace")


@dataclass(frozen=True)
class Problem:
    prompt: list[int]
    answer: str


class Task:
    """Prompts with their answers.

    Engines sample only the tokens that some answer has, so even a weak model's rewards vary.
    """

    def __init__(self, path: Path | None, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.end = tokenizer, tokenizer.end
        self.problems: list[Problem] = []
        allowed, longest_answer = {self.end}, 0
        for where, prompt, answer in _sums() if path is None else _read(path):
            question = tokenizer.encode(prompt, is_start=True)
            reply = tokenizer.encode(answer, is_start=False)
            for what, tokens, limit in (
                ("prompt", question, _PROMPT_TOKENS),
                ("answer", reply, _ANSWER_TOKENS),
            ):
                if not 0 < len(tokens) <= limit:
                    raise UnreadableError(
                        f"{where}: the {what} has {len(tokens)} tokens. Use 1 to {limit}."
                    )
            self.problems.append(Problem(question, answer))
            allowed.update(reply)
            longest_answer = max(longest_answer, len(reply))
        self.allowed = sorted(allowed)
        self.new_tokens = longest_answer + 1
        self.longest = max(len(problem.prompt) for problem in self.problems) + self.new_tokens

    def settings(self) -> bytes:
        """What ranks and engines need to know of the task, as JSON."""
        facts = {"allowed": self.allowed, "end": self.end, "new_tokens": self.new_tokens}
        return json.dumps({**facts, "problems": len(self.problems)}).encode()

    def content(self) -> bytes:
        return json.dumps([(problem.prompt, problem.answer) for problem in self.problems]).encode()

    def reward(self, problem: Problem, completion: Sequence[int]) -> float:
        text = self._tokenizer.decode([token for token in completion if token != self.end])
        return grade(text.strip(), problem.answer)


def grade(reply: str, answer: str) -> float:
    """1 if it is right, and otherwise less the further off it is."""
    if not _NUMBER.fullmatch(answer):
        return difflib.SequenceMatcher(None, reply, answer, autojunk=False).ratio()
    if not _NUMBER.fullmatch(reply):
        return 0.0
    given, right = float(reply), float(answer)
    return 1 - abs(given - right) / (abs(given - right) + min(abs(given), abs(right)) + 1)


def advantages(rewards: Sequence[float]) -> list[float]:
    """GRPO's advantages: the rewards of a group, standardised."""
    mean = math.fsum(rewards) / len(rewards)
    return [(reward - mean) / (statistics.pstdev(rewards) + 1e-6) for reward in rewards]


def _sums() -> list[tuple[str, str, str]]:
    # 20 of them, so that an epoch ends within step 3, right after the scenarios' heals.
    return [("", f"{a}+{b}=", str(a + b)) for a in range(0, 10, 2) for b in (0, 3, 6, 9)]


def _read(path: Path) -> list[tuple[str, str, str]]:
    problems = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_data(path)), 1):
        where = f"--data {path}, line {number}"
        if line.strip():
            problems.append((where, *_problem(line, where)))
        if len(problems) > _PROMPTS:
            raise UnreadableError(f"--data {path} has more than {_PROMPTS:,} prompts.")
    if not problems:
        raise UnreadableError(f"--data {path} holds no prompts.")
    return problems


def _problem(line: str, where: str) -> tuple[str, str]:
    shape = 'Each line is like {"prompt": "2+3=", "answer": "5"}.'
    try:
        # Numbers stay as they were typed, and an object becomes its pairs.
        pairs = json.loads(line, parse_int=str, parse_float=str, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        raise UnreadableError(f"{where} is not JSON. {shape}") from None
    if not isinstance(pairs, tuple):
        raise UnreadableError(f"{where} is not an object. {shape}")
    texts = []
    for key in ("prompt", "answer"):
        values = [value for name, value in pairs if name.strip().lower() == key]
        if len(values) != 1 or not isinstance(values[0], str):
            raise UnreadableError(f"{where} needs one '{key}', as text. {shape}")
        if len(values[0]) > 100 * _PROMPT_TOKENS:
            raise UnreadableError(f"{where}: the {key} is far over the limit of tokens.")
        texts.append(values[0].encode(errors="replace").decode())
    return texts[0], texts[1].strip()
