"""Group suspects into stories, so that an outbreak or Internet noise makes one incident.

The `source_kind` column says who is behind a story: one internal "host", a "crowd" of internal
hosts, or "outsiders".
"""

import polars as pl

from tocsin.detectors.tracing import Trace, into_stories
from tocsin.features.site import Site
from tocsin.records.address import to_text
from tocsin.verdict.scorecard import LOG_ODDS

_MAX_SEPARATE_TARGETS = 3  # An external host with more targets is sweeping the network.
_MAX_SEPARATE_SOURCES = 10  # More internal sources on one port are one outbreak, or one product.

SUBJECT = ("source_kind", "about_host", "about_port")


def with_subject(suspects: pl.DataFrame, site: Site, inbound: str | None = None) -> pl.DataFrame:
    """Add the SUBJECT columns to rows of `src_ip`, `dst_ip` and `port`, the last two nullable.

    `inbound` names a column that says which rows are the outsiders'. Otherwise the source does.
    """
    at_home = ~pl.col(inbound) if inbound else site.home.holds("src_ip")
    crowd = pl.col("src_ip").filter(at_home).n_unique().over("port") > _MAX_SEPARATE_SOURCES
    aimed = pl.col("dst_ip").n_unique().over("src_ip") <= _MAX_SEPARATE_TARGETS
    return suspects.with_columns(
        source_kind=pl.when(~at_home)
        .then(pl.lit("outsiders"))
        .when(crowd)
        .then(pl.lit("crowd"))
        .otherwise(pl.lit("host")),
        about_host=pl.when(at_home & ~crowd).then("src_ip").when(~at_home & aimed).then("dst_ip"),
        about_port=pl.when(at_home & crowd).then("port"),
    )


def folded_stories(scored: pl.DataFrame, site: Site) -> pl.DataFrame:
    """Number the stories of scored rows that say whether they are `inbound`.

    Where some sources of a story are `medium`, the others become a story of their own, so that
    neither takes the other's verdict.
    """
    stories, story = into_stories(with_subject(scored, site, "inbound"), SUBJECT), pl.col("story")
    is_medium = pl.col(LOG_ODDS).max() >= 0
    is_lesser = is_medium.over("story") & ~is_medium.over("story", "src_ip")
    return stories.with_columns(
        story=2 * story + is_lesser,
        source_kind=pl.when(is_lesser)
        .then("other " + pl.col("source_kind"))
        .otherwise("source_kind"),
    )


def are_outsiders(source_kind: str) -> bool:
    return source_kind.endswith("outsiders")


def accused(traced: Trace, source_kind: str) -> str:
    """The sources in words, as the subject of a finding's summary."""
    return f"{traced.sources}, from outside," if are_outsiders(source_kind) else str(traced.sources)


def subjects(stories: pl.DataFrame) -> dict[int, tuple[str, str]]:
    """For each story, its kind of source ("host", "crowd" or "outsiders") and its subject."""
    named = {}
    for story, source_kind, host, port in stories.select("story", *SUBJECT).unique().iter_rows():
        about = to_text(host) if host is not None else "" if port is None else f"port {port}"
        named[story] = source_kind, f"{source_kind} {about}".strip()
    return named
