"""Reads a pickle as inert data: nothing is imported, called or hashed.

Python's own unpickler is not used, since a few bytes can make it allocate gigabytes or overflow the
C stack.
"""

import codecs
import struct
from collections.abc import Callable, Iterator
from typing import Any

from unscathed.comparison.formats import format_1
from unscathed.comparison.formats.errors import Damaged, require_end

# Protocol 2 writes the names that these had in Python 2.
_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_RENAMED = {"xrange": "range", "unicode": "str", "long": "int"}


class Global:
    __slots__ = ("name",)

    def __init__(self, module: str, name: str) -> None:
        name = _RENAMED.get(name, name) if module == "__builtin__" else name
        self.name = f"{_MODULES.get(module, module)}.{name}".replace("numpy._core.", "numpy.core.")


class Dict(list[Any]):
    """Keys and values in turn."""

    __slots__ = ()

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        return zip(self[::2], self[1::2], strict=True)

    def by_name(self) -> dict[str, Any]:
        return {key: value for key, value in self.pairs() if type(key) is str}


class Set(list[Any]):
    __slots__ = ()


class Call:
    """An object that a call would make, with what the pickle then puts in it."""

    __slots__ = ("arguments", "elements", "entries", "function", "state")

    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        if type(arguments) is not tuple:
            raise Damaged("is damaged: its pickle makes a call without a tuple of arguments")
        self.function = function
        self.arguments = arguments
        self.state: Any = None
        self.elements: list[Any] | None = None
        self.entries: Dict | None = None

    @property
    def name(self) -> str:
        return self.function.name if type(self.function) is Global else ""

    def attributes(self) -> dict[str, Any]:
        return attributes_in(self.state)


def attributes_in(state: Any) -> dict[str, Any]:
    """An object's state is its `__dict__`, or that and its slots."""
    halves = state if type(state) is tuple else (state,)
    return {k: v for half in halves if half is not None for k, v in as_dict(half).by_name().items()}


def as_dict(node: Any) -> Dict:
    if type(node) is Call and node.name.startswith("collections."):
        return node.entries or Dict()
    if type(node) is not Dict:
        raise Damaged("is damaged: its pickle has something else where a dict belongs")
    return node


def as_sequence(node: Any) -> Any:
    """A list, a tuple or a torch.Size."""
    return node.arguments[0] if type(node) is Call and node.name == "torch.Size" else node


def _unexpected_storage(identity: Any) -> Any:
    raise Damaged("is a pickle that refers to data outside itself")


def load(
    data: memoryview, at: int = 0, find_storage: Callable[[Any], Any] = _unexpected_storage
) -> tuple[Any, int]:
    """The object pickled at `at`, and where its pickle ends."""
    try:
        return _Machine(data, find_storage).run(at)
    except (IndexError, struct.error):
        raise Damaged("is cut or damaged: its pickle breaks off") from None


def load_whole(data: memoryview, find_storage: Callable[[Any], Any] = _unexpected_storage) -> Any:
    root, end = load(data, 0, find_storage)
    require_end(end, len(data))
    return root


_NUMBERS = {ord(op): struct.Struct(code) for op, code in {"M": "<H", "J": "<i", "G": ">d"}.items()}
_U8, _U32, _U64 = (struct.Struct(code) for code in ("<B", "<I", "<Q"))


def _text(data: memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")


def _old_text(data: memoryview | bytes) -> str:
    return str(data, "latin-1")


def _integer(data: memoryview) -> int:
    return int.from_bytes(data, "little", signed=True)


_SIZED: dict[int, tuple[struct.Struct, Callable[[memoryview], Any]]] = {
    0x8C: (_U8, _text),
    ord("X"): (_U32, _text),
    0x8D: (_U64, _text),
    ord("C"): (_U8, bytes),
    ord("B"): (_U32, bytes),
    0x8E: (_U64, bytes),
    0x96: (_U64, bytes),
    ord("U"): (_U8, _old_text),
    ord("T"): (_U32, _old_text),
    0x8A: (_U8, _integer),
    0x8B: (_U32, _integer),
}
_LINES: dict[int, Callable[[bytes], Any]] = {
    ord("I"): lambda line: line == b"01" if line in (b"00", b"01") else int(line),
    ord("L"): lambda line: int(line.rstrip(b"L")),
    ord("F"): float,
    ord("V"): lambda line: str(line, "raw-unicode-escape"),
    ord("S"): lambda line: _old_text(codecs.escape_decode(line[1:-1])[0]),
}
_EMPTY: dict[int, Callable[[], Any]] = {
    ord("N"): type(None),
    0x88: lambda: True,
    0x89: bool,
    ord(")"): tuple,
    ord("]"): list,
    ord("}"): Dict,
    0x8F: Set,
}
_FROM_MARK: dict[int, Callable[[list[Any]], Any]] = {
    ord("t"): tuple,
    ord("l"): list,
    ord("d"): Dict,
    0x91: Set,
}
_PUT = {ord("q"): _U8, ord("r"): _U32}
_GET = {ord("h"): _U8, ord("j"): _U32}
_SKIPPED = {0x80: 1, 0x95: 8}


class _Machine:
    def __init__(self, data: memoryview, find_storage: Callable[[Any], Any]) -> None:
        self._data = data
        self._find_storage = find_storage
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: list[Any] = []

    def run(self, at: int) -> tuple[Any, int]:
        """The common opcodes are handled in line, since a checkpoint has millions."""
        data, stack, memo = self._data, self._stack, self._memo
        while True:
            op = data[at]
            at += 1
            if op in _PUT:
                (slot,) = _PUT[op].unpack_from(data, at)
                at += _PUT[op].size
                if slot == len(memo):
                    memo.append(stack[-1])
                else:
                    self._remember(slot, at)
            elif op == 0x94:
                memo.append(stack[-1])
            elif op in _GET:
                stack.append(memo[_GET[op].unpack_from(data, at)[0]])
                at += _GET[op].size
            elif op == 0x4B:
                stack.append(data[at])
                at += 1
            elif op in _SIZED:
                length, convert = _SIZED[op]
                start = at + length.size
                at = start + length.unpack_from(data, at)[0]
                if at > len(data):
                    raise IndexError
                stack.append(convert(data[start:at]))
            elif op in _EMPTY:
                stack.append(_EMPTY[op]())
            elif op == 0x28:
                self._marks.append(len(stack))
            elif op in _FROM_MARK:
                stack.append(_FROM_MARK[op](self._since_mark()))
            elif 0x85 <= op <= 0x87:
                stack.append(tuple(self._top(op - 0x84)))
            elif op in (0x52, 0x81):
                stack.append(Call(*self._top(2)))
            elif op in _NUMBERS:
                stack.append(_NUMBERS[op].unpack_from(data, at)[0])
                at += _NUMBERS[op].size
            elif op == 0x2E:
                return stack.pop(), at
            else:
                at = self._other(op, at)

    def _other(self, op: int, at: int) -> int:
        stack, letter = self._stack, chr(op)
        if letter == "Q":
            stack.append(self._find_storage(stack.pop()))
        elif letter in "su":
            self._fill(self._top(2) if letter == "s" else self._since_mark(), "entries", Dict)
        elif letter in "ae":
            self._fill(self._top(1) if letter == "a" else self._since_mark(), "elements", list)
        elif op == 0x90:
            self._fill(self._since_mark(), "elements", Set)
        elif letter == "b":
            state = stack.pop()
            stack[-1].state = state
        elif letter in "ci":
            module, at = self._line(at)
            name, at = self._line(at)
            found = Global(module.decode(), name.decode())
            stack.append(found if letter == "c" else Call(found, tuple(self._since_mark())))
        elif op == 0x93:
            stack.append(Global(*map(str.__str__, self._top(2))))
        elif op == 0x92:
            function, arguments, keywords = self._top(3)
            stack.append(Call(function, (*arguments, keywords)))
        elif op in _SKIPPED:
            at += _SKIPPED[op]
        elif op in _LINES:
            line, at = self._line(at)
            stack.append(_LINES[op](line))
        elif letter in "pg":
            line, at = self._line(at)
            if letter == "p":
                self._remember(int(line), at)
            else:
                stack.append(self._memo[int(line)])
        elif letter == "o":
            function, *arguments = self._since_mark()
            stack.append(Call(function, tuple(arguments)))
        elif letter == "1" or (letter == "0" and self._marks[-1:] == [len(stack)]):
            self._since_mark()
        elif letter == "0":
            self._discard(stack.pop())
        elif letter == "2":
            stack.append(stack[-1])
        else:
            raise Damaged(f"is damaged: its pickle has the unknown opcode {op:#04x}")
        return at

    def _discard(self, result: Any) -> None:
        """An object with a state setter gets its state from a call whose result is dropped."""
        if type(result) is Call and len(result.arguments) == 2 and not format_1.is_wanted():
            owner, state = result.arguments
            if type(owner) is Call and self._stack and self._stack[-1] is owner:
                owner.state = state

    def _top(self, count: int) -> list[Any]:
        if len(self._stack) < count:
            raise IndexError
        top = self._stack[-count:]
        del self._stack[-count:]
        return top

    def _since_mark(self) -> list[Any]:
        mark = self._marks.pop()
        top = self._stack[mark:]
        del self._stack[mark:]
        return top

    def _fill(self, additions: list[Any], field: str, kind: type[list[Any]]) -> None:
        container = self._stack[-1]
        if type(container) is Call:
            if getattr(container, field) is None:
                setattr(container, field, kind())
            container = getattr(container, field)
        container.extend(additions)

    def _remember(self, slot: int, at: int) -> None:
        # Each slot takes a byte or more to fill, so a higher one is not from a pickler.
        if not 0 <= slot <= at:
            raise Damaged(f"is damaged: its pickle skips to memo slot {slot}")
        self._memo += [None] * (slot + 1 - len(self._memo))
        self._memo[slot] = self._stack[-1]

    def _line(self, at: int) -> tuple[bytes, int]:
        end = at
        while self._data[end] != 0x0A:
            end += 1
        return bytes(self._data[at:end]), end + 1
