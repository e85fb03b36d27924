"""This module wraps a long line at its loosest operators or inside brackets, as formatters do."""

from __future__ import annotations

import io
import keyword
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

# The operators at which a line may break, loosest first. A break goes before an operator, but
# after a comma.
_OPERATORS = (
    "for", "if else", "or", "and", "< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // % @",
)  # fmt: skip
_ANY_OPERATOR = frozenset(" ".join(_OPERATORS).split())
_ASSIGNMENTS = frozenset("= += -= *= /= //= %= @= **= <<= >>= &= |= ^=".split())
_BEFORE_A_VALUE = frozenset(("return", "if", "elif", "while"))


@dataclass
class _Item:
    """A token, or a pair of brackets with what they hold."""

    text: str
    start: int
    end: int
    inner: list[_Item] = field(default_factory=list)

    @property
    def is_operand(self) -> bool:
        if keyword.iskeyword(self.text):
            return self.text in ("True", "False", "None")
        return self.text[-1].isalnum() or self.text[-1] in "_\"'([{" or self.text[0].isdigit()


def wrap_line(line: str, width: int, indent: str) -> list[str]:
    """Split a one-line statement or header into rows. `indent` is one level of indentation."""
    if len(line) <= width:
        return [line]
    # Put spaces around binary operators, since `*(` at the start of a row looks like unpacking.
    items, spaced = _tokenize(line), line
    for item in sorted(_binary_operators(items), key=lambda item: -item.start):
        spaced = f"{spaced[: item.start].rstrip()} {item.text} {spaced[item.end :].lstrip()}"
    items = items if spaced == line else _tokenize(spaced)
    return _Wrapper(spaced, width, indent).wrap_statement(items)


def _binary_operators(items: Sequence[_Item]) -> Iterator[_Item]:
    for at, item in enumerate(items):
        yield from _binary_operators(item.inner)
        if at and items[at - 1].is_operand and item.text in _ANY_OPERATOR:
            yield item


def _tokenize(line: str) -> list[_Item]:
    stack = [_Item("", 0, 0)]
    for token in tokenize.generate_tokens(io.StringIO(line).readline):
        kind, text = tokenize.tok_name[token.type], token.string
        item = _Item(text, token.start[1], token.end[1])
        if kind == "FSTRING_END" or kind == "OP" and text in ")]}":
            closed = stack.pop()
            closed.end = item.end
            if kind != "OP":  # Python 3.12 takes an f-string apart.
                closed.inner = []
        elif text.strip():
            stack[-1].inner.append(item)
            if kind == "FSTRING_START" or kind == "OP" and text in "([{":
                stack.append(item)
    return stack[0].inner


def _break_points(items: Sequence[_Item]) -> list[int]:
    """Return the positions of the items that start a new row."""
    words = [item.text for item in items]
    if "lambda" in words or "async" in words:
        return []
    if "for" not in words and (commas := [at + 1 for at, w in enumerate(words[:-1]) if w == ","]):
        return commas
    for level in map(str.split, _OPERATORS):
        if found := [
            at for at in range(1, len(items)) if words[at] in level and items[at - 1].is_operand
        ]:
            filters = [at for at in range(found[0], len(items)) if words[at] == "if"]
            return sorted(found + filters) if level == ["for"] else found
    return []


class _Wrapper:
    def __init__(self, line: str, width: int, indent: str) -> None:
        self.line, self.width, self.indent = line, width, indent

    def text(self, items: Sequence[_Item]) -> str:
        return self.line[items[0].start : items[-1].end]

    def fits(self, row: str) -> bool:
        return len(row.expandtabs(4)) <= self.width

    def wrap_statement(self, items: list[_Item]) -> list[str]:
        words = [item.text for item in items]
        end = len(items) - 1 if words[-1] == ":" else len(items)
        if words[0] in _BEFORE_A_VALUE:
            start = 1
        elif words[0] == "for":
            start = words.index("in") + 1
        elif "lambda" not in words:
            start = max((at + 1 for at, w in enumerate(words) if w in _ASSIGNMENTS), default=0)
        else:
            start = 0
        value = items[start:end]
        if not value or not start and (keyword.iskeyword(words[0]) or not _break_points(value)):
            return self.expand(items, "", "")
        if not _break_points(value):
            rows = self.expand(items, "", "", after=start)
            if all(map(self.fits, rows)):
                return rows
        if "lambda" in words:
            return self.expand(items, "", "")
        opening = self.line[: value[0].start] + "("
        if not self.fits(opening):
            return self.expand(items[:start], "", self.line[items[start - 1].end :])
        closing = ")" + self.line[value[-1].end :]
        return [opening, *self.wrap_inner(value, self.indent), closing]

    def wrap_inner(self, items: Sequence[_Item], margin: str, tail: str = "") -> list[str]:
        """Wrap items that are within brackets, where a break may go anywhere."""
        if self.fits(row := margin + self.text(items) + tail):
            return [row]
        if not (cuts := _break_points(items)):
            if items[-1].text == ",":
                items, tail = items[:-1], "," + tail
            strings = self.split_string(self.text(items), margin, tail) if len(items) == 1 else None
            return strings or self.expand(items, margin, tail)
        if items[cuts[0] - 1].text == "," != items[-1].text:
            tail += ","
        rows = []
        for start, end in zip([0, *cuts], [*cuts, len(items)], strict=True):
            rows += self.wrap_inner(items[start:end], margin, tail if end == len(items) else "")
        return rows

    def expand(self, items: Sequence[_Item], margin: str, tail: str, after: int = 0) -> list[str]:
        """Break inside the longest pair of brackets whose opening row fits."""
        start, end = items[0].start, items[-1].end
        pairs = [item for item in items[after:] if item.inner]
        if not pairs:
            return [margin + self.text(items) + tail]
        fitting = [pair for pair in pairs if self.fits(margin + self.line[start : pair.start + 1])]
        pair = max(fitting or pairs[:1], key=lambda item: item.end - item.start)
        return [
            margin + self.line[start : pair.start + 1],
            *self.wrap_inner(pair.inner, margin + self.indent),
            margin + self.line[pair.end - 1 : end] + tail,
        ]

    def split_string(self, literal: str, margin: str, tail: str) -> list[str] | None:
        """Split a plain string into adjacent literals, after its spaces."""
        if not re.fullmatch(r'"([^"\\]|\\[^N])*"', literal):
            return None
        rows = [""]
        for word in re.findall(r"[^ ]* |[^ ]+", literal[1:-1]):
            if rows[-1] and not self.fits(f'{margin}"{rows[-1]}{word}"{tail}'):
                rows.append("")
            rows[-1] += word
        return [f'{margin}"{row}"' for row in rows[:-1]] + [f'{margin}"{rows[-1]}"{tail}']
