"""Splitting a command as a shell would, and refusing what only a running shell could do.

No message quotes the command, which may hold a token.
"""

import glob
import os
import re
from collections.abc import Container, Iterator, Sequence

from unscathed.core.errors import UsageError
from unscathed.execution.jobs import OUT
from unscathed.harness.inputs.yaml_values import LineError, Scalar, on_line

_CONTINUATION = r"\\[ \t]*\r?\n"
_PIECE = re.compile(
    rf"""(?P<continuation>{_CONTINUATION}|\\\Z) | \\(?P<escaped>.)
      | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*)"
      | (?P<bare>[^ \t\r\n'"\\;&|<>]+)""",
    re.VERBOSE | re.DOTALL,
)
_OPERATOR = re.compile(r"[;&|<>]{1,3}")
_COMMENT = re.compile(r"#.*")
_GAP = re.compile(rf"(?:[ \t\r]|{_CONTINUATION}|\\\Z)+")
_EXPANSION = re.compile(r"`|\$[\w{(@*#?$!]")
# Narrower, for text that is not shell syntax, where `$` may be part of a password.
_VARIABLE = re.compile(r"(?<![^\s:=/,])\$(?:[A-Z_][A-Z0-9_]+\b|\{\w+(?:\}|:?-)|\()")
_REFERENCE = re.compile(r"\$\{?(?P<name>_*[A-Za-z]\w*)\}?(?P<slash>/)?", re.ASCII)
# Such as bcrypt's $2b$12$..., whose letters include `/`.
_PASSWORD_HASH = re.compile(r"(?:\$(?:[0-9][a-z]?|g?y|apr1)|argon2\w*|scrypt|pbkdf2[\w-]*)\$\S+")
_PLACEHOLDER = r"\{(?:out|replica|port(?::[\w.{}-]*?)?)\}"
_MISSPELT_PLACEHOLDER = re.compile(rf"\${_PLACEHOLDER}|\{{{_PLACEHOLDER}\}}")
_LONGEST_PATTERN = 255
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}


def refuse_shell_syntax(arguments: Sequence[str]) -> None:
    """Refuse what a list of arguments cannot mean: `${out}`, and `NAME=value` as the program."""
    if arguments and re.match(r"[A-Za-z_]\w*=", arguments[0]):
        raise UsageError(
            "The command begins with NAME=value, which only a shell reads. Put `env` before it, "
            "or set the variable under `env` in a job file."
        )
    for argument in arguments:
        _refuse_misspelt_placeholder(argument)


def listed_command(items: Sequence[Scalar]) -> list[str]:
    """The arguments of a command that is written as a list. A quoted item stays as it is."""
    words: list[str] = []
    for item in items:
        with on_line(item.line):
            _refuse_misspelt_placeholder(item)
            # YAML reads a lone `|` or `>` as an empty block of text.
            if not item and item.style in ("|", ">"):
                raise _no_shell(f"'{item.style}' would be an argument")
            is_literal = item.style or _awaits_a_script(words)
            words.append(str(item) if is_literal else _unquoted(item))
    return words


def env_value(value: Scalar, defined: Container[str] = ()) -> str:
    """A variable's value. It stays as it is in single quotes or a `|` block."""
    _refuse_misspelt_placeholder(value)
    if value.style in ("'", "|"):
        return str(value)
    return _unquoted(re.sub(_CONTINUATION, "", value) if value.is_folded else value, defined)


def split_command(text: Scalar, folder: str) -> list[str]:
    """The arguments of a command that runs in `folder`."""
    words: list[str] = []
    at = 0
    try:
        while at < len(text):
            if gap := _GAP.match(text, at):
                at = gap.end()
            elif comment := _COMMENT.match(text, at):
                if text.is_folded:
                    raise UsageError(
                        "YAML joins these lines, so the # comment would hide the rest of the "
                        "command. Move it above the command, or quote it."
                    )
                at = comment.end()
            elif text[at] == "\n":
                at += 1
                if words and _begins_a_command(text, at):
                    raise UsageError(
                        "A second command begins here, and no shell reads it. End the line "
                        "before with \\ to continue it, or write bash -c '...'."
                    )
            elif operator := _OPERATOR.match(text, at):
                raise _no_shell(f"'{operator[0]}' would be an argument")
            elif pieces := list(_pieces(text, at)):
                words.append(_word(pieces, folder, is_script=_awaits_a_script(words)))
                at = pieces[-1].end()
            else:
                raise UsageError(
                    "The command has no closing quotation mark. Did YAML take ' #' for a comment?"
                )
    except UsageError as error:
        # Only a `|` block keeps its lines as they are in the file.
        below = text.count("\n", 0, at) + 1 if text.style == "|" else 0
        raise LineError(text.line + below, str(error)) from None
    return words


def _begins_a_command(text: Scalar, at: int) -> bool:
    """Whether the line at `at` does. One that is indented, or begins with a flag, goes on."""
    # A `>` block keeps the break after an indented line, though it is meant as one line.
    follows_indented = text.style == ">" and text[text.rfind("\n", 0, at - 1) + 1] in " \t"
    return not follows_indented and text[at : at + 1] not in " \t\r\n#-"


def _pieces(text: str, at: int) -> Iterator[re.Match[str]]:
    """The quoted and unquoted parts of the word at `at`."""
    while piece := _PIECE.match(text, at):
        yield piece
        at = piece.end()


def _word(pieces: Sequence[re.Match[str]], folder: str, *, is_script: bool) -> str:
    word = pattern = ""
    for piece in pieces:
        text = piece["bare"] or piece["single"] or piece["escaped"] or ""
        expandable = piece["bare"] or ""
        if piece["double"]:
            text = re.sub(r'\\([$`"\\])|\\\n', r"\1", piece["double"])
            expandable = "" if is_script else re.sub(r"(?s)\\.", " ", piece["double"])
        _refuse_misspelt_placeholder(text)
        is_dollar_quote = piece[0].endswith("$") and piece.string.startswith("'", piece.end())
        if _EXPANSION.search(expandable) or (piece["bare"] and is_dollar_quote):
            raise _no_shell("$NAME, $(...) or `...` would not be expanded")
        word += text
        pattern += piece["bare"] or glob.escape(text)
    if pieces[0][0].startswith("~"):
        word, pattern = os.path.expanduser(word), os.path.expanduser(pattern)
    # A shell, too, passes on a pattern that matches nothing. What {out} will hold is not known.
    has_wildcard = any(re.search(r"[*?[]", piece["bare"] or "") for piece in pieces)
    is_pattern = has_wildcard and len(pattern) <= _LONGEST_PATTERN
    if is_pattern and (word.startswith(OUT) or any(glob.iglob(pattern, root_dir=folder))):
        raise _no_shell("a pattern with *, ? or [ would not be expanded to the names of files")
    return word


def _unquoted(text: str, defined: Container[str] = ()) -> str:
    if _has_a_variable(text, defined):
        raise _no_shell("$NAME or $(...) would not be expanded")
    return os.path.expanduser(text) if text.startswith("~/") else str(text)


def _has_a_variable(text: str, defined: Container[str]) -> bool:
    text = _PASSWORD_HASH.sub("", text)
    return bool(_VARIABLE.search(text)) or any(
        found["slash"] or found["name"] in os.environ or found["name"] in defined
        for found in _REFERENCE.finditer(text)
    )


def _awaits_a_script(words: Sequence[str]) -> bool:
    """Whether the next word is the script of `bash -c`, whose variables that shell expands."""
    has_flag = bool(words and re.fullmatch(r"-[a-z]*c", words[-1]))
    return has_flag and any(os.path.basename(word) in _SHELLS for word in words[-8:])


def _refuse_misspelt_placeholder(text: str) -> None:
    if _MISSPELT_PLACEHOLDER.search(text):
        raise UsageError(
            "Write a placeholder as {out}, {replica} or {port}. In ${out} or {{out}}, the $ or "
            "the outer braces would stay in the value."
        )


def _no_shell(consequence: str) -> UsageError:
    return UsageError(
        f"Since no shell reads this, {consequence}. To pass it on as it is, put it in single "
        "quotes. For a shell, make the command bash -c '...'."
    )
