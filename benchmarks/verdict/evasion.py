"""What an attacker gains by disguise. Each is applied to the measurements of infected hosts."""

import polars as pl

_HEADER_FAULTS = (
    "no_agent", "script_agent", "odd_agent", "false_browser", "wrong_order", "bare_headers",
    "uncached", "lone_cookie", "old_http", "untyped_post", "lone_asset",
)  # fmt: skip
_BROWSER = {
    **{name: pl.col(name) * 0 for name in (*_HEADER_FAULTS, "no_alpn")},
    "browsed": pl.col("browsed") * 0 + 1,
}
# A sleep drawn evenly from half to one and a half times the period.
_JITTER = {"jitter": pl.col("jitter").clip(0.5), "timed_bursts": pl.col("timed_bursts") * 0}
_NO_RHYTHM = _JITTER | {"jitter": pl.col("jitter").clip(1.6)}
_PADDING = {"same_size": pl.col("same_size") * 0, "size": pl.col("size") + 2_000}

DISGUISES = {
    "a copied browser fingerprint": _BROWSER,
    "jitter of 50%": _JITTER,
    "sleeps as random as chance": _NO_RHYTHM,
    "padding": _PADDING,
    "all of them": _BROWSER | _NO_RHYTHM | _PADDING,
}


def disguised(channels, changes):
    is_bad = pl.col("is_bad")
    return channels.with_columns(
        pl.when(is_bad).then(changed).otherwise(name).alias(name)
        for name, changed in changes.items()
    )
