import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin.records.cell_text import protect, restore


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("example.com", "example.com"),
        ("a-b;c\\d", "a-b;c\\d"),
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1", "'a\\u003b=1"),
        ("'quoted", "''quoted"),
        ("\x1b[2J\n", "'\\u001b[2J\\u000a"),
        ("a\u202eb", "'a\\u202eb"),
    ],
)
def test_only_formulas_and_control_characters_are_escaped(text, cell):
    assert protect(pl.Series([text])).item() == cell


@given(st.lists(st.none() | st.lists(st.sampled_from([*"'=;\\a\n\x9b", "u000a"])).map("".join)))
def test_any_text_reads_back(texts):
    assert restore(protect(pl.Series(texts, dtype=pl.String))).to_list() == texts
