from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.text import escape_control_characters, escape_csv_cell, format_truncated_list


def test_control_characters_are_escaped():
    assert escape_control_characters("雪\x1b[2J\udcff\u202e\n") == r"雪\x1b[2J\udcff\u202e\n"
    assert escape_control_characters("a\n\tb\r", multiline=True) == "a\n\tb\\r"


@given(st.text(st.characters()))
def test_escaped_text_is_printable(text):
    assert escape_control_characters(text).isprintable()


@pytest.mark.parametrize("text", ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "\r=a"])
def test_formulas_are_escaped(text):
    assert escape_csv_cell(text) == "'" + text
    path_cell = escape_csv_cell(text, is_path=True)
    assert path_cell.startswith("./") and PurePosixPath(path_cell) == PurePosixPath(text)


@pytest.mark.parametrize("text", ["", "a=b", "site/-a.jpg"])
def test_other_cells_are_unchanged(text):
    assert escape_csv_cell(text) == text


def test_truncated_list_counts_omitted_items():
    assert format_truncated_list("abcd", 2) == "\n  a\n  b\n  and 2 more"
    assert format_truncated_list([1, 2], 2, inline=True) == "1, 2"
