"""Expressions for event columns that Zeek's and Suricata's logs derive in the same way."""

import re

import polars as pl

from tocsin.records.events.content import CONTENT
from tocsin.records.flow import PROTOCOL
from tocsin.records.masking import MASK

TCP, UDP = pl.lit("tcp", PROTOCOL), pl.lit("udp", PROTOCOL)

# Words of Zeek's media types and of libmagic's descriptions, in the order in which they are tried.
_CONTENTS = {
    "program": r"dosexec|x-executable|sharedlib|x-object|mach-o|x-msi|^pe32|^ms-dos exec|^elf ",
    "script": r"script|x-php|x-python|x-perl|x-ruby|x-awk|x-tcl|x-lua|batch|^php",
    "document": r"pdf|msword|officedocument|opendocument|rtf|rich text|composite document|"
    r"^microsoft (word|excel|powerpoint|ooxml)",
    "serialized": r"serializ",
    "archive": r"zip|rar\b|x-7z|x-xz|^xz |x-tar|cab-compressed|archive|compress",
    "html": r"html",
    "media": r"image|audio|video|font|flash|iso media|mpeg|^riff|bitmap|icon",
    "text": r"text|json|xml",
}


def content_named(description: str) -> str | None:
    """The kind of content that a media type, or a description by libmagic, stands for."""
    text = description.lower().partition(",")[0]  # Details follow, such as a packed file's name.
    if text == "empty":
        return None
    return next((kind for kind, words in _CONTENTS.items() if re.search(words, text)), "binary")


def content_of(descriptions: pl.Series) -> pl.Series:
    distinct = descriptions.drop_nulls().unique()
    kinds = pl.Series(map(content_named, distinct), dtype=CONTENT)
    return descriptions.replace_strict(distinct, kinds, default=None, return_dtype=CONTENT)


def tls_version(name: str) -> str | None:
    """Normalise a version such as `TLSv12`, `TLS 1.2` or `TLSv1`."""
    if not (found := re.match(r"(D?TLS|SSL)[ v](\d)\.?(\d)?", name)):
        return None
    family, major, minor = found.groups()
    return f"SSLv{major}" if family == "SSL" else f"{family}v{major}.{minor or 0}"


def covers(names: pl.Expr, name: pl.Expr) -> pl.Expr:
    """Whether a certificate's names, each between commas, include a name or its wildcard."""
    wanted = (name, name.str.replace(r"^[^.]+", "*"))
    return pl.any_horizontal(names.str.contains("," + it + ",", literal=True) for it in wanted)


def mac_number(text: pl.Expr) -> pl.Expr:
    digits = text.str.extract(r"^((?:[[:xdigit:]]{2}:){5}[[:xdigit:]]{2})$").str.replace_all(
        ":", ""
    )
    return digits.str.to_integer(base=16).cast(pl.UInt64)


def unless_token(user: pl.Expr) -> pl.Expr:
    """Mask a user name that looks like an API key, which many web services accept as one."""
    is_token = user.str.contains(r"^[\w+/=-]{20,}$") & user.str.contains(r"\d")
    return pl.when(is_token).then(pl.lit(MASK)).otherwise(user)


def link(*parts: str | pl.Expr) -> pl.Expr:
    """A join key made of several values. It is null if any of them is."""
    return pl.concat_str(*parts, separator=" ")
