"""Masks what may be a secret in a URL. A value is masked unless it is plainly harmless."""

import polars as pl

MASK = "***"
MAX_URL_LENGTH = 2048  # Characters that are kept.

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


def masked_urls(urls: pl.Series) -> pl.Series:
    """URLs or request targets without credentials and values. Masking twice changes nothing."""
    # A password may hold a raw `?` or `#`, which would otherwise begin the query, or a `/`.
    credentials = r"^(\w+://)[^/:@\[]*:(?:[^/@]*|[0-9]*[^0-9/?#@][^@]*)@"
    urls = urls.str.replace(credentials, f"${{1}}{MASK}@")
    parts = urls.str.slice(0, MAX_URL_LENGTH).str.replace("#", "?", literal=True).str.splitn("?", 2)
    paths, queries = parts.struct.unnest().get_columns()
    if len(rows := paths.str.contains(_MAY_HOLD_SECRET).arg_true()):
        odd = paths.gather(rows)
        for pattern, replacement in _IN_PATH:
            odd = odd.str.replace_all(pattern, replacement)
        paths = paths.scatter(rows, odd)
    if len(rows := queries.is_not_null().arg_true()):
        paths = paths.scatter(
            rows, paths.gather(rows) + "?" + _masked_queries(queries.gather(rows))
        )
    return paths.alias(urls.name)


def _masked_queries(queries: pl.Series) -> pl.Series:
    parts = pl.element().str.splitn("=", 2).struct
    name, value = parts.field("field_0"), parts.field("field_1")
    is_harmless = pl.element().str.contains(rf"(?i)^[^=]*={_HARMLESS_VALUE}$")
    field = (
        pl.when(pl.element() == "")
        .then(pl.element())
        .when(value.is_null() | ~name.str.contains(_PLAIN_NAME))
        .then(pl.lit(MASK))
        .when(is_harmless & ~name.str.contains(rf"(?i)^{SECRET_NAME}$"))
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
    authority = url.str.replace(r"^(?:[A-Za-z][\w+.-]*:)?//", "").str.replace(r"^[^/]*@", "")
    host = authority.str.replace(r"(?s)[/?#;].*", "").str.replace(r"^([^:]*|\[.*\]):[^:]*$", "${1}")
    return host.str.to_lowercase().str.strip_suffix(".")
