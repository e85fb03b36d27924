"""This module maps the errors of passes from the intermediate text to lines of the user's file."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from contextlib import contextmanager

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from ast_tools.compiler.frontend import parsing
from ast_tools.errors import Span, TransformError, UnsupportedError
from ast_tools.passes.definitions import Source
from ast_tools.passes.expansion import FILE


def span_in(module: cst.Module, node: cst.CSTNode) -> Span:
    """Return the position of `node` in the text of `module`."""
    place = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)[node]
    text = module.code.split("\n")[place.start.line - 1]
    end = place.end.column if place.end.line == place.start.line else len(text)
    return Span(FILE, place.start.line, text, place.start.column, end)


def syntax_error(message: str, span: Span) -> SyntaxError:
    place = span.file, span.line, span.start + 1, span.text, span.line, span.end + 1
    return SyntaxError(message, place)


@contextmanager
def relocate_errors(source: Source) -> Iterator[None]:
    """Re-raise the errors of passes in this block at the most similar line of the user's file."""
    here = whole_line(source, source.node.lineno)
    try:
        yield
    except TransformError as error:
        if error.span is None or error.span.file != FILE:
            raise
        span = _find_closest_span(source, error.span)
        raise type(error)(error.summary, span, error.cause, error.remedy) from error.__cause__
    except SyntaxError as error:
        if error.filename == FILE:
            start, end = (error.offset or 1) - 1, (error.end_offset or 1) - 1
            span = Span(FILE, error.lineno or 1, error.text or "", start, end)
            raise syntax_error(error.msg, _find_closest_span(source, span)) from None
        cause = f"{error.msg.capitalize()}: {(error.text or '').strip()}".removesuffix(": ")
        summary = f"the passes left `{source.node.name}` as invalid Python"
        raise UnsupportedError(summary, here, cause) from error
    except RecursionError as error:
        summary = f"`{source.node.name}` is nested too deeply to rewrite"
        raise UnsupportedError(summary, here, remedy="Split its longest expression.") from error


def whole_line(source: Source, number: int) -> Span:
    text = source.lines[number - 1]
    return Span(source.filename, number, text, len(text) - len(text.lstrip()), len(text))


def _find_closest_span(source: Source, span: Span) -> Span:
    first, wanted = parsing.first_line(source.node), span.text.strip()

    def similarity(number: int) -> tuple[float, int]:
        ratio = difflib.SequenceMatcher(None, source.lines[number - 1].strip(), wanted).ratio()
        return ratio, -abs(number - first + 1 - span.line)

    numbers = range(first, (source.node.end_lineno or first) + 1)
    found = whole_line(source, max(numbers, key=similarity))
    shift = found.text.find(span.text[span.start : span.end]) - span.start
    if shift + span.start < 0:
        return found
    if found.text.strip() == wanted:
        shift = found.text.index(wanted) - span.text.index(wanted)
    return Span(found.file, found.line, found.text, span.start + shift, span.end + shift)
