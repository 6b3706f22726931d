"""Masks what may be a secret in a URL. A value is masked unless it is plainly harmless."""

import polars as pl

MASK = "***"
MAX_URL_LENGTH = 2048  # Characters that are kept.


def quick(pattern: str) -> str:
    """With all characters outside ASCII taken for letters. Unicode's classes are slow to compile.

    Polars keeps few compiled patterns, so each batch pays for compiling.
    """
    pattern = pattern.replace(r"\w", "[[:word:][:^ascii:]]").replace(r"\d", "[0-9]")
    return pattern.replace(r"\b", r"(?-u:\b)")


# Names of fields that hold secrets: some words anywhere in the name, the shorter ones at its end.
_NAME = r"[\w.\[\]%$:-]*"
SECRET_NAME = (
    rf"{_NAME}?(?:(?:pass|pwd|secret|token|session|sessid|credential|cookie|ticket|jwt|bearer"
    rf"|authoriz|signature){_NAME}|(?:key|auth|sig|hash|otp|pin|sid|pw|cvv|cvc)(?:\]|%5d)?)"
)
_HARMLESS_VALUE = r"(?:[0-9]{0,2}|true|false|yes|no|on|off|null|none|json|xml|html|utf-?8)"
# Words with at most a number at the end, so that a token before a `=` does not pass for a name.
_WORDS = r"(?:[a-z]{1,20}(?:[A-Z][a-z]{2,12}){0,3}(?:ID|Id)?|(?:[A-Z][a-z]{2,12}){1,4}|[A-Z]{1,12})"
_PLAIN_NAME = (
    rf"^[_$]{{0,2}}{_WORDS}[0-9]{{0,2}}(?:[-_.\[\]]{{1,2}}(?:{_WORDS})?[0-9]{{0,2}}){{0,5}}$"
)
_IN_PATH = (
    (r"(^|//)[^/]*:[^/]*@", f"${{1}}{MASK}@"),  # Credentials, and a token in place of them.
    (r"//[^/]*@", f"//{MASK}@"),
    (r"(=|%3[dD])[^/;]+", f"${{1}}{MASK}"),  # Path parameters, such as ;jsessionid=...
    (r"eyJ[\w-]{8,}\.[\w.-]+", MASK),  # A JSON web token.
    (r"(/bot[0-9]+(?::|%3[aA]))[^/]+", f"${{1}}{MASK}"),
    (r"(/services/T\w+/B\w+/|/webhooks?/[0-9]+/)[^/]+", f"${{1}}{MASK}"),
    (r"\([SF]\([\w-]{16,}\)\)", MASK),  # A session or ticket of ASP.NET without cookies.
    (
        r"(?i)(/[\w-]*(?:token|secret|password|passwd|session|ticket|key|reset|verify|confirm"
        r"|activate|invite|webhook)s?/)[\w%+~-]{12,}(/|$)",
        f"${{1}}{MASK}${{2}}",
    ),
)
_MAY_HOLD_SECRET = "|".join(f"(?:{pattern})" for pattern, _ in _IN_PATH)

# A password may hold a raw `/`, `?`, `#` or `@`, so it runs up to the `@` before a likely host.
_LIKELY_HOST = r"(?:(?:[\w-]+\.)+[A-Za-z]{2,}|[0-9]+(?:\.[0-9]+){3}|\[[0-9A-Fa-f:.]+\])(?:[:/?#]|$)"
_NOT_A_PORT = r"[0-9]*[^0-9/?#]"
_CREDENTIALS = (
    rf"^(\w+://)(?:[^/:?#\[*]*:(?:{_NOT_A_PORT}.*?|[^?]*?)@({_LIKELY_HOST})"
    rf"|[^/:?#\[*.]*:.*?@({_LIKELY_HOST})|[^/:@\[]*:(?:{_NOT_A_PORT}.*|[^/]*)@)"
)

# A segment of a path is a token if it is long, and has a UUID or a run that is not words.
_LONG_SEGMENT = r"[A-Za-z0-9%+_.~-]{16}"
_UUID = r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-"
# Once the runs of words are taken out: a long run, or many changes of case.
_NOT_WORDS = rf"{_UUID}|[A-Za-z0-9]{{10}}|(?:[a-z][A-Z].*){{3}}"
_RUN_OF_WORDS = (
    r"(?-u:\b)(?:[0-9]{9,}|[0-9]{0,4}(?:[a-z]{1,24}|[A-Z]{1,16})?"
    r"(?:[A-Z][a-z]{2,}|By|To|Of|In|On|Is|Id)+[A-Z]{0,4}[0-9]{0,4}"
    r"|(?:[a-z]{5,24}[A-Z]{0,4}|[A-Z]{5,16})[0-9]{0,4})(?-u:\b)"
)
_NO_VOWELS = r"[b-df-hj-np-tv-xz]{8}"
_FILE_OR_HOST = r"\.[A-Za-z0-9]{1,10}(?:[:;]|$)"  # Its name is what an analyst needs to see.
_FEED = r"\.(?:ics|rss|atom|xml|json|m3u8)$"  # But a private feed is named by its token.


def masked_urls(urls: pl.Series) -> pl.Series:
    """URLs or request targets without credentials and values. Masking twice changes nothing."""
    if len(rows := urls.str.contains("@", literal=True).arg_true()):
        bare = urls.gather(rows).str.replace(quick(_CREDENTIALS), f"${{1}}{MASK}@${{2}}${{3}}")
        urls = urls.clone().scatter(rows, bare)
    parts = urls.str.slice(0, MAX_URL_LENGTH).str.replace("#", "?", literal=True).str.splitn("?", 2)
    paths, queries = parts.struct.unnest().get_columns()
    if len(rows := paths.str.contains(quick(_MAY_HOLD_SECRET)).arg_true()):
        odd = paths.gather(rows)
        for pattern, replacement in _IN_PATH:
            odd = odd.str.replace_all(quick(pattern), replacement)
        paths = paths.scatter(rows, odd)
    if len(rows := paths.str.contains(_LONG_SEGMENT).arg_true()):
        paths = paths.scatter(rows, _masked_tokens(paths.gather(rows)))
    if len(rows := queries.is_not_null().arg_true()):
        paths = paths.scatter(
            rows, paths.gather(rows) + "?" + _masked_queries(queries.gather(rows))
        )
    return paths.alias(urls.name)


def _masked_tokens(paths: pl.Series) -> pl.Series:
    lists = paths.str.split("/")
    segments, segment = lists.explode(), pl.first()
    is_named = segment.str.contains(_FILE_OR_HOST) & ~segment.str.contains(_FEED)
    rows = segments.str.contains(_LONG_SEGMENT).arg_true()
    rows = rows.filter(segments.gather(rows).to_frame().select(~is_named).to_series())
    odd = segments.gather(rows)
    runs = odd.str.replace_all(r"_|%[0-9A-Fa-f]{2}", "-").str.replace_all(_RUN_OF_WORDS, "")
    if not (is_token := runs.str.contains(_NOT_WORDS) | odd.str.contains(_NO_VOWELS)).any():
        return paths
    masks = MASK + odd.filter(is_token).str.extract(_FEED, 0).fill_null("")
    segments = segments.scatter(rows.filter(is_token), masks)
    # One text, cut again at a character that no path has any more.
    ends = lists.list.len().cum_sum() - 1
    separators = pl.repeat("/", len(segments), eager=True).scatter(ends, "?")
    return (segments + separators).str.join("").str.split("?").explode().head(len(paths))


def _masked_queries(queries: pl.Series) -> pl.Series:
    parts = pl.element().str.splitn("=", 2).struct
    name, value = parts.field("field_0"), parts.field("field_1")
    is_harmless = pl.element().str.contains(rf"(?i)^[^=]*={_HARMLESS_VALUE}$")
    field = (
        pl.when(pl.element() == "")
        .then(pl.element())
        .when(value.is_null() | ~name.str.contains(_PLAIN_NAME))
        .then(pl.lit(MASK))
        .when(is_harmless & ~name.str.contains(quick(rf"(?i)^{SECRET_NAME}$")))
        .then(pl.element())
        .otherwise(name + f"={MASK}")
    )
    return queries.str.split("&").list.eval(field).list.join("&")


def masked_ldap_filter(filter: pl.Expr) -> pl.Expr:
    """A filter may compare a password. A test of presence, `(userPassword=*)`, stays."""
    secret = (
        r"(?i)(\([\w;-]*(?:password|passwd|pwd|secret|token|credentials?)(?:[;:][^=)]*)?[~<>]?=)"
    )
    return filter.str.replace_all(secret + r"(?:[^)*]|\*[^)])[^)]*", f"${{1}}{MASK}")


def host_of_url(url: pl.Expr) -> pl.Expr:
    """The host of a URL or of a Host header: in lower case, without credentials and port."""
    url = url.str.replace(quick(_CREDENTIALS), "${1}${2}${3}")
    authority = url.str.replace(r"^(?:[A-Za-z][\w+.-]*:)?//", "").str.replace(r"^[^/]*@", "")
    host = authority.str.replace(r"(?s)[/?#;].*", "").str.replace(r"^([^:]*|\[.*\]):[^:]*$", "${1}")
    return host.str.to_lowercase().str.strip_suffix(".")
