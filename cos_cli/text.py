"""Escaping and formatting of user-supplied text for terminals, CSV files, Markdown and error messages."""

import re
from collections.abc import Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control_characters(text: str, *, multiline: bool = False) -> str:
    """Return `text` with each non-printable character replaced by its Python escape sequence.

    This covers terminal control codes, bidirectional overrides and the surrogates of undecodable
    file names. With `multiline`, newlines and tabs are preserved.
    """
    preserved = "\n\t" if multiline else ""
    return "".join(
        character if character.isprintable() or character in preserved else ascii(character)[1:-1]
        for character in text
    )


def escape_csv_cell(text: str, *, is_path: bool = False) -> str:
    """Return `text` with a prefix if a spreadsheet could evaluate it as a formula.

    The prefix is an apostrophe. With `is_path` it is `./`, so the cell remains the same relative path.
    """
    # Spreadsheets strip leading whitespace before they test for a formula.
    if text.startswith(_FORMULA_PREFIXES) or text[:1].isspace():
        return ("./" if is_path else "'") + text
    return text


def format_truncated_list(items: Sequence[object], max_count: int = 10, *, inline: bool = False) -> str:
    """Format the first `max_count` of `items`, followed by the number of omitted items.

    Each item starts a new indented line, to follow a message. With `inline`, commas separate the items.
    """
    parts = [str(item) for item in items[:max_count]]
    if len(items) > max_count:
        parts.append(f"and {len(items) - max_count} more")
    return ", ".join(parts) if inline else "".join(f"\n  {part}" for part in parts)


def escape_markdown(text: str) -> str:
    """Return `text` on a single line, with Markdown and HTML syntax escaped."""
    return re.sub(r"([\\`*_\[\]<>&|~#$!]|^[-+]|(?<=\d)[.)](?= ))", r"\\\1", " ".join(text.split()))
