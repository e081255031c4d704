"""Recognising tokens and passwords, so that they reach no output and no file of ours.

A value is a secret if its name says so (`--hf-token X`, `WANDB_API_KEY=X`, `{"password": "X"}`), if
it is the password in a URL, or if it looks like a token. Standard library only.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

MASK = "***"
# A shorter one is masked only beside its name, since it would match ordinary words and numbers.
_SHORTEST_SOUGHT = 6
_LONGEST_NAME = 80

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase|passcode|credential|apikey|accesskey|cookie)"
    r"|(db|user|admin|root|ssh|smtp|redis|mysql|pg)?(pass|pwd|pw)|key|pin|pat|auth|authorization|bearer|creds|dsn|sig|signature|webhook"
    r"|secrets|passwords|credentials|cookies"
)
# What may follow that word, as in `password_db`, is harder to list than what may not.
_ABOUT_A_SECRET = {
    *("file", "path", "dir", "name", "type", "id", "ids", "count", "size", "len", "length"),
    *("memory", "dim", "loss", "budget", "limit", "index", "idx", "mask", "dropout", "accuracy"),
    *("error", "exception", "warning", "prefix"),
}
_OF_A_VOCABULARY = {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "per", "next", "max", "num"}

_NAMED_VALUE = re.compile(
    rf"""(?<![\w.-])(?=(?P<name>[\w.-]{{2,{_LONGEST_NAME}}})
        (?:\\?["']?[ \t]{{0,9}}[=:][ \t]{{0,9}}|(?P<gap>[ \t]{{1,9}}|["'],\ ?))
        (?:(?:Bearer|Basic|Token)\ )?
        (?:b?\\?(?P<quote>["'])(?:(?:Bearer|Basic|Token)\ )?
            (?P<quoted>[^\n]{{1,4096}}?)\\?(?P=quote)
          |(?P<bare>[^\s"'&,;(){{}}\[\]\\]{{1,4096}})))""",
    re.VERBOSE,
)
_UNNAMED = re.compile(
    r"""://[^\s/:@]{0,200}:(?!\d+/)(?P<url_password>[^\s"']{1,500}?)@(?![^\s/"']*@)
      | ://(?P<url_token>[^\s/:@]{8,500})@
      | \bBearer\ (?P<bearer>[\w.~+/=-]{8,})
      | \b(?P<prefixed>(?:hf|gh[pousr]|github_pat|wandb_v1)_\w{16,}|(?:sk|glpat|xox.)-[\w-]{16,}
          |A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}|eyJ[\w-]{10,}\.[\w.-]{20,})
      | (?P<private_key>-----BEGIN[ A-Z]{0,30}PRIVATE\ KEY-----[^-]{1,8192})""",
    re.VERBOSE,
)
_LETTERS_AND_DIGITS = re.compile(r"[A-Za-z0-9]{12,}")
_SHORT_MIX = re.compile(r"(?=.*[A-Za-z])(?=.*[^A-Za-z_ ]).{4,}")
# In what the user gave us: `me:X@host`, `me/X@host`, `--user me:X`, and a word such as `Sunfl0wer`.
_LOGIN = re.compile(r"[\w.-]+[:/](?!/)(\S{4,})@(?!sha256)[\w(][^\s@]*")
_USER_FLAG = re.compile(r"-u|.*(user|login)", re.IGNORECASE)
_DIGITS_FOR_LETTERS = re.compile(r"(?=.*[a-z][0-9]+[a-z])(?=.*[A-Z!#$%&*])[^\s/_.{]{8,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_NO_VALUE = {"", MASK, "none", "null", "true", "false"}
_CODE_WORDS = re.compile(r"(?:(?:[a-z]{1,12}[0-9]?|[0-9]{1,3})(?:[ _./-]|$))+")
_SURELY_SECRET = re.compile(r"passw|secret|credential|\w(key|token)$", re.IGNORECASE)
_PLAIN_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,6}|[0-9]{1,3})(?![a-z0-9])[ _.-]?)*")


def words_of(name: str) -> list[str]:
    """Those of `hf_token`, `hf-token` or `hfToken`, in small letters."""
    return [word.lower() for word in _WORDS.findall(name)]


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a flag, variable or key of this name holds a secret. `pad_token` does not."""
    words = words_of(name[-_LONGEST_NAME:])
    if words in (["pwd"], ["pass"]) and name.isupper():
        return False  # The shell's folder, and a verdict.
    return any(
        _SECRET_WORD.fullmatch(word)
        and not (word == "token" and before in _OF_A_VOCABULARY)
        and (after not in _ABOUT_A_SECRET or (word, after) == ("key", "id"))
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )


def looks_like_a_token(text: str) -> bool:
    """Whether it has a long run that mixes letters with digits, or capitals with small letters."""
    for run in _LETTERS_AND_DIGITS.findall(text):
        has_digits, capitals = not run.isalpha(), sum(map(str.isupper, run))
        if (has_digits and not run.isdigit()) or len(run) // 4 < capitals < len(run):
            return True
    return bool(_UUID.search(text))


def may_show(name: str, text: str) -> bool:
    """Whether a string from a job's state is safe to print, as `'adamw'` or `'bf16'` is."""
    is_short = len(text) <= 24 and not looks_like_a_token(text)
    is_plain = len(text) < _SHORTEST_SOUGHT or (is_short and bool(_PLAIN_WORDS.fullmatch(text)))
    return is_plain and not is_secret_name(name)


class Secrets:
    """The secrets that are known so far. Those that text itself gives away are masked too."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values: set[str] = set()
        self._spellings: list[str] = []
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        new = {value for value in values if value.lower() not in _NO_VALUE} - self.values
        if not new:
            return
        self.values |= new
        spellings = {spelling for value in self.values for spelling in _spellings(value)}
        sought = (s for s in spellings if len(s) >= _SHORTEST_SOUGHT or _SHORT_MIX.fullmatch(s))
        # The longest first, since one may hold another.
        self._spellings = sorted(sought, key=len, reverse=True)

    @property
    def sought_bytes(self) -> list[bytes]:
        return [spelling.encode(errors="surrogateescape") for spelling in self._spellings]

    def mask_known(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def mask(self, text: str) -> str:
        text, pieces, done = self.mask_known(text), [], 0
        for start, end in sorted(_secret_spans(text)):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def mask_command(self, command: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            MASK if _follows_secret_flag(before, word) and word in self.values else self.mask(word)
            for before, word in zip(["", *command], command, strict=False)
        )


def mask(text: str) -> str:
    return Secrets().mask(text)


def digest_of_text(text: str, salt: bytes = b"") -> str:
    """What is stored in place of a string from a job's state."""
    data = text.encode(errors="surrogatepass")
    return f"text {hashlib.blake2b(data, digest_size=16, key=salt).hexdigest()}"


def stored_value(name: str, text: str, salt: bytes = b"") -> str:
    """From the repr of a plain value: itself if it holds no string and is no secret."""
    is_private = "'" in text or '"' in text or is_secret_name(name.rpartition("/")[2])
    return digest_of_text(text, salt) if is_private and not text.startswith("text ") else text


def secrets_in_command(command: Sequence[str], folder: str = "") -> Iterator[str]:
    """`folder` is where it runs, since the name of a file that is there is no secret."""
    for before, word in zip(["", *command], command, strict=False):
        name, equals, value = word.partition("=")
        if _USER_FLAG.fullmatch(before) and ":" in word:
            yield word.partition(":")[2]
        if _follows_secret_flag(before, word):
            name, value = before, word
        elif not equals or not re.fullmatch(r"[\w.+-]+", name):
            name, value = "", word
        yield from secrets_in_setting(name, value, folder)


def secrets_in_setting(name: str, value: str, folder: str = "") -> Iterator[str]:
    """Those in the value of a flag or a variable that the user gave us."""

    def is_path(word: str) -> bool:
        return os.path.exists(os.path.join(folder, word))

    if is_path(value):
        return
    # A switch such as --no-auth may stand before the output folder.
    yield from secrets_in_named("" if value.startswith("{out}") else name, value)
    if login := _LOGIN.fullmatch(value):
        yield login[1]
    if _DIGITS_FOR_LETTERS.fullmatch(value):
        yield value
    # Each word, since a value may be a URL, JSON or a shell's whole command.
    for word in re.findall(r"[^\s\"'=:,;&?@(){}\[\]]+", value):
        parts = word.split("/")
        new = (part for at, part in enumerate(parts, 1) if not is_path("/".join(parts[:at])))
        yield from filter(looks_like_a_token, new)


def secrets_in_environment(env: Mapping[str, str]) -> Iterator[str]:
    """By name alone, since variables that we only inherit hold many digests and ids."""
    for name, value in env.items():
        if not (value.startswith("/") and os.path.exists(value)):
            yield from secrets_in_named(name, value)


def secrets_in_variable(name: str, value: str) -> Iterator[str]:
    """Those in one of a job's own strings. In its code, `key = "optimizer"` is no secret."""
    is_ordinary = _CODE_WORDS.fullmatch(value) and not _SURELY_SECRET.search(name)
    yield from secrets_in_named("" if is_ordinary else name, value)
    if re.fullmatch(r"[\w+=-]+", value) and looks_like_a_token(value):
        yield value


def secrets_in_named(name: str, value: str) -> Iterator[str]:
    if is_secret_name(name):
        yield value
    yield from secrets_in_text(value)


def secrets_in_text(text: str) -> Iterator[str]:
    return (text[start:end] for start, end in _secret_spans(text))


def _follows_secret_flag(before: str, word: str) -> bool:
    is_flag = before.startswith("-") and "=" not in before
    return is_flag and is_secret_name(before) and not word.startswith("--")


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _NAMED_VALUE.finditer(text):
        group = "quoted" if match["quote"] else "bare"
        # In prose, as in "the token is wrong", a space does not introduce a value.
        is_value = not match["gap"] or (match["name"][0] == "-" and match[group][0] != "-")
        if is_value and is_secret_name(match["name"]) and match[group].lower() not in _NO_VALUE:
            yield match.span(group)
    for match in _UNNAMED.finditer(text):
        yield match.span(match.lastgroup or 0)


def _spellings(value: str) -> set[str]:
    """As a job may print it: in a repr, in JSON, in a URL, or line by line."""
    escaped = repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, "", errors="replace")
    return {value, *escaped, unquote(value), *map(str.strip, value.splitlines())}
