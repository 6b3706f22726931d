"""Tells a password that was typed as a user name from the name of an account, by its shape."""

import polars as pl

_PUNCTUATION = r".[!^]|.[#%&*?]$"  # Some sites begin administrators' names with these.
_LEET = {"a": "[a@4]", "e": "[e3]", "i": "[i1]", "o": "[o0]", "s": "[s5$]"}
# What people build passwords on. The first are passwords alone, the others with a number.
_PASSWORDS = "password passwort passwd qwerty azerty letmein iloveyou changeme trustno asdfgh"
_STEMS = (
    "pass secret welcome hello spring summer autumn fall winter january february march april june "
    "july august september october november december dragon monkey hunter shadow master sunshine "
    "princess football baseball soccer superman batman starwars freedom whatever ninja love"
)


def _any_spelling(words: str) -> str:
    return "|".join("".join(_LEET.get(letter, letter) for letter in it) for it in words.split())


_COMMON = (
    rf"(?i)^(?:{_any_spelling(_PASSWORDS)})(?:$|[^a-z_.-])"
    rf"|^(?:{_any_spelling(_STEMS)})[@_.-]?[0-9]+[$.]?$"
    r"|^[a-z]*[@#$]?123[0-9]*[$.]?$|^(?:1q2w3e|1qaz|zaq1)|^[a-z]+[@#$][0-9]+$"
)
_LEETSPEAK = r"[a-z][013457@$]+[a-z]+[013457@$]+[a-z]"
# Machine and service accounts, and `First.Last2`.
_ACCOUNT_SHAPE = (
    r"^[A-Za-z0-9-]*[A-Z]{2}[A-Za-z0-9-]*\$$|^[A-Za-z]+[._-][A-Za-z0-9._-]+$|^[A-Za-z]+="
)
_MIN_COMPLEX_LENGTH = 8


def looks_like_password(user: pl.Expr, domain: pl.Expr) -> pl.Expr:
    """A password with an `@` has been split into the two, unless the domain has a dot."""
    rejoined = pl.when(~domain.str.contains(".", literal=True)).then(user + "@" + domain)
    has_three_classes = pl.all_horizontal(
        user.str.contains(it) for it in ("[a-z]", "[A-Z]", "[0-9]")
    )
    is_complex = has_three_classes & (user.str.len_chars() >= _MIN_COMPLEX_LENGTH)
    return pl.any_horizontal(
        user.str.contains(f"{_PUNCTUATION}|{_COMMON}"),
        domain.str.contains(_PUNCTUATION),
        rejoined.str.contains(_COMMON),
        (is_complex | user.str.contains(_LEETSPEAK)) & ~user.str.contains(_ACCOUNT_SHAPE),
    ).fill_null(False)
