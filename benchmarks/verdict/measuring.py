"""Each case as a table of its channels, with what the other detectors made of it."""

import polars as pl

from benchmarks.verdict.corpus import VIEWS, is_remote
from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.channels import history, server
from tocsin.detectors.channels.detector import ChannelDetector, measured_in
from tocsin.features.site import survey
from tocsin.features.summary_store import summarise_batches
from tocsin.runtime.pipeline import Pipeline

OTHERS = Pipeline([it for it in behaviours() if not isinstance(it, ChannelDetector)], threads=1)
SUMMARIES = Pipeline([ChannelDetector()]).summaries


def channels_of(batch):
    """The measured channels before the first cut, whose measurements the column `own` lists."""
    with summarise_batches(SUMMARIES, [batch], 1) as store:
        site = survey(store)
        parts = [it for it in store.map(lambda shard: measured_in(shard, site)) if it is not None]
        if not parts or site.is_sampled:
            return None
        channels = server.with_server(own := pl.concat(parts), site, store)
        names = " ".join(own.drop("times", "gaps").columns)
        channels = history.with_history(channels, None).drop("times", "gaps")
        return channels.with_columns(own=pl.lit(names, pl.Categorical))


def labelled(case, batch, views=VIEWS):
    """The channels in every view. `remote` numbers the known remote that a bad host calls."""
    tables = []
    for view in ["everything"] if case.part in ("built", "earlier") else views:
        if (channels := channels_of(VIEWS[view](batch))) is not None:
            tables.append(channels.with_columns(view=pl.lit(view)))
    if not tables:
        return None
    channels, is_bad = pl.concat(tables), case.is_bad_host()
    # A view without names cannot match a domain, so addresses carry the label across.
    remote = pl.coalesce(
        pl.lit(None, pl.Int32),
        *(
            pl.when(is_bad & is_remote(it).any().over("dst_ip", "port")).then(number)
            for number, it in enumerate(case.remotes)
        ),
    )
    about = {"case": case.name, "kind": case.kind, "part": case.part}
    labels = (pl.lit(value).alias(name) for name, value in about.items())
    return channels.with_columns(*labels, is_bad=is_bad, remote=remote)


def together(tables):
    return pl.concat(it for it in tables if it is not None)


def others(case, batch):
    """For each view, the loud incidents of the other detectors, and whether one is right."""
    rows = []
    for view in list(VIEWS)[:2]:
        loud = [it for it in OTHERS.run([VIEWS[view](batch)]) if it.severity != "low"]
        right = [it for it in loud if set(it.sources[:3]) & set(case.bad_hosts)]
        said = "; ".join(it.summary for it in (loud if case.kind == "benign" else right))
        rows.append((case.name, view, len(loud), bool(right), said))
    columns = ["case", "view", "other_incidents", "other_found", "other_said"]
    return pl.DataFrame(rows, columns, orient="row")
