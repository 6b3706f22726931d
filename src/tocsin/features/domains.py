"""Names split at the domain that somebody registered."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from tocsin.features.grouping import Grouping
from tocsin.features.merging import MAX, merge_by_key, take_rows

_MANY_NAMES = 5_000  # From here, choosing among the rules costs more than it saves.


def with_domains(named: pl.DataFrame) -> pl.DataFrame:
    """Add each `name`'s registered `domain` (or ""), and `is_public` if its suffix exists."""
    name, stem = pl.col("name"), pl.col("stem")
    # Unless a name is a suffix itself, its first label matches no rule. Many share the rest.
    is_suffix = name.is_in(_all_rules(named["name"])["suffix"].implode())
    parent = name.str.splitn(".", 2).struct[1]
    rows = named.with_columns(stem=pl.when(~is_suffix).then(parent).fill_null(name))
    stems = Grouping.by(rows, "stem")
    found = take_rows(_domains_of(stems.first(rows[["stem"]]).select(name=stem)), stems.of_row)
    domain = found["domain"].zip_with(~found["is_too_short"], named["name"])
    return named.with_columns(domain, found["is_public"])


def _domains_of(names: pl.DataFrame) -> pl.DataFrame:
    """Each name's `domain` and `is_public`, and whether it `is_too_short` for its domain."""
    rules, name = _rules_for(names["name"]), pl.col("name")
    # The leftmost match is the longest suffix. No name holds a line break, so one marks the end.
    endings = ("." + name + "\n").str.extract_many(rules["ending"].implode(), leftmost=True)
    labels = endings.list.first().replace_strict(
        rules["ending"], rules["labels"], default=None, return_dtype=pl.UInt32
    )
    is_public, wanted, parts = (
        pl.col("labels").is_not_null(),
        pl.col("labels").fill_null(2),
        pl.col("parts"),
    )
    # A tunnel that talks straight to its server needs no domain, and its names end in data.
    has_domain = is_public | name.str.contains(r"(^|\.)[a-z][a-z-]{0,14}$")
    rows = names.with_columns(labels=labels, parts=name.str.split("."))
    return rows.with_columns(has_domain=has_domain).select(
        domain=pl.when("has_domain")
        .then(parts.list.tail(wanted).list.join("."))
        .otherwise(pl.lit("")),
        is_public=is_public,
        is_too_short=(pl.col("has_domain") & (parts.list.len() < wanted)).fill_null(False),
    )


def is_rented(name: pl.Expr, names: pl.Series) -> pl.Expr:
    """Whether each of the names lies under a domain that hands out names, as dynamic DNS does."""
    endings = _rules_for(names.unique()).filter("is_private")["ending"]
    return (name + "\n").str.contains_any(pl.lit(endings.to_list(), pl.List(pl.String)))


def _rules_for(names: pl.Series) -> pl.DataFrame:
    """The rules that could match the names. A matcher for all takes over 10 ms to build."""
    rules = _all_rules(names)
    if len(names) >= _MANY_NAMES or rules.is_empty():
        return rules
    tails = names.str.split(".").list.tail(2).list.join(".").unique()
    top_levels = tails.str.split(".").list.last()
    return rules.filter(rules["tail"].is_in(pl.concat([tails, top_levels]).implode()))


def _all_rules(names: pl.Series) -> pl.DataFrame:
    if not names.count():
        return _as_rules([], [])
    return _suffix_rules(with_punycode=names.str.contains("xn--", literal=True).any())


@cache
def _suffix_rules(with_punycode: bool) -> pl.DataFrame:
    """The Public Suffix List. Its international rules are slow to encode, and seldom needed."""
    package = find_spec("publicsuffixlist")  # Importing it would cost more than reading its file.
    assert package and package.origin
    text = Path(package.origin).with_name("public_suffix_list.dat").read_text(encoding="utf-8")
    public, private = (
        [
            line if line.isascii() else _punycode(line)
            for line in part.splitlines()
            if line and line[0] != "/" and (with_punycode or line.isascii())
        ]
        for part in text.split("// ===BEGIN PRIVATE DOMAINS===")
    )
    return _as_rules(public, private)


def _as_rules(public: list[str], private: list[str]) -> pl.DataFrame:
    """Each `suffix`, with its last two labels as `tail` and the `labels` of a domain under it."""
    rule = pl.col("rule")
    suffix = rule.str.strip_chars_start("*.!")
    rules = pl.DataFrame({"rule": public + private}, {"rule": pl.String}).select(
        suffix=suffix,
        ending="." + suffix + "\n",
        tail=suffix.str.split(".").list.tail(2).list.join("."),
        # "!" marks a name that a wildcard covers and that is no suffix after all.
        labels=rule.str.count_matches(".", literal=True) + 2 - rule.str.starts_with("!"),
        is_private=pl.int_range(pl.len()) >= len(public),
    )
    return merge_by_key(rules, ["suffix", "ending", "tail"], {"labels": MAX, "is_private": MAX})


def _punycode(rule: str) -> str:
    labels = rule.split(".")
    return ".".join(x if x.isascii() else f"xn--{x.encode('punycode').decode()}" for x in labels)
