"""Fitting on some cases, and counting what the weights find and accuse in others."""

from collections import defaultdict

import numpy as np
import polars as pl

from tocsin.detectors.channels.detector import SCORECARD, with_company
from tocsin.detectors.channels.first_cut import MAX_CHANNELS, MIN_EVIDENCE
from tocsin.verdict.fitting import Bags, fit_weights
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

BIAS, *NAMES = SCORECARD.priors
SPREAD = 0.7  # Of each weight around its prior.
FLAGGED = 0.0075  # The share of benign training cases that the channels may flag.
MARGIN = 0.8  # Unseen benign cases score higher than fitted ones, by about this.
FOLDS = 10
VIEW_COUNTS = {"everything": 1.0, "flows and DNS": 0.5, "flows": 0.15}
_BACKGROUND = 0.2  # How much an infected host's calls to vendors count, as a benign case.
_MASKED_BENIGN = 0.4
_BYSTANDER = 0.5  # Each other host in one of the earlier cases.
_EXAMPLE = 5.0

_log_odds = pl.col(LOG_ODDS)


def scored(channels, weights):
    """As the detector scores them, first cut included, for all cases at once."""
    tuning = Tuning(weights)
    own = SCORECARD.partial_log_odds(channels[channels["own"][0].split()], tuning)
    place = own.rank("ordinal", descending=True)
    kept = channels.with_columns(place=place).filter(
        own >= weights[BIAS] + tuning[MIN_EVIDENCE],
        pl.col("place").rank().over("case", "view", "src_ip") <= MAX_CHANNELS,
    )
    alone = SCORECARD.partial_log_odds(kept, tuning)
    hosts = kept.with_columns(src_ip=pl.struct("case", "view", "src_ip").hash())
    return SCORECARD.scored(with_company(hosts, alone).with_columns(kept["src_ip"]), tuning)


def fit(channels):
    """Twice, since the first cut and a channel's company depend on the weights."""
    priors = np.array(list(SCORECARD.priors.values()))
    spread = np.array([2.0, *[SPREAD] * len(NAMES)])
    bounding = priors * (np.arange(len(priors)) > 0)
    weights = SCORECARD.priors
    for _ in range(2):
        found = fit_weights(priors, spread, bounding, _bags(scored(channels, weights)))
        weights = dict(zip(SCORECARD.priors, found.round(2).tolist(), strict=True))
    return calibrated(channels, weights)


def calibrated(channels, weights):
    """Move the bias until so many of the benign cases are flagged."""
    benign = channels.filter(kind="benign", view="everything").filter(
        pl.col("part").is_in(["fit", "check"])
    )
    for _ in range(2):
        worst = scored(benign, weights).group_by("case").agg(_log_odds.max())[LOG_ODDS]
        allowed = int(FLAGGED * benign["case"].n_unique())
        edge = worst.sort(descending=True)[allowed : allowed + 3].mean()
        weights = weights | {BIAS: round(weights[BIAS] - edge - MARGIN, 2)}
    return weights


def _bags(rows):
    """An infection is one bag, and each known remote a part of one. A benign host is one too."""
    is_malware, remote = pl.col("kind") == "malware", pl.col("remote")
    listed = remote.is_not_null().any().over("case", "view")
    is_trusted = (pl.col("vendor") & pl.col("confirmed")) | pl.col("public_resolver")
    is_trusted = is_trusted.fill_null(False) & remote.is_null() & (pl.col("part") != "built")

    infected = rows.filter(is_malware, "is_bad", ~is_trusted, remote.is_not_null() | ~listed)

    bystanders = rows.filter(is_malware, ~pl.col("is_bad"), part="earlier").with_columns(
        case=pl.col("src_ip").cast(pl.String)
    )

    def bagged(some, bag, count, is_attack):
        shares = count / bag.n_unique().over("case", "view")
        return some.with_columns(
            bag=pl.struct("case", "view", bag=bag, count=pl.lit(count)).hash(int(is_attack)),
            count=shares * pl.col("view").replace_strict(VIEW_COUNTS),
            is_attack=is_attack,
        )

    whole = pl.col("case")
    bags = pl.concat(
        [
            bagged(rows.filter(is_malware, "is_bad", ~is_trusted), whole, 0.5, True),
            bagged(infected, remote.fill_null(-1), 0.51, True),
            bagged(rows.filter(kind="benign"), whole, 1.5, False),
            bagged(bystanders, whole, _BYSTANDER, False),
            bagged(rows.filter(is_malware, is_trusted), whole, _BACKGROUND, False),
        ]
    ).sort("bag")
    firsts = bags.with_row_index().filter(pl.col("bag").is_first_distinct())
    is_example = firsts["case"].is_in(rows.filter(part="built")["case"].implode())
    counts = firsts["count"] * np.where(is_example, _EXAMPLE, 1)
    # With less to go on, an infection is rarely the likelier reading, yet as few may be flagged.
    counts *= np.where(firsts["is_attack"] | (firsts["view"] == "everything"), 1, _MASKED_BENIGN)
    return Bags(
        bags.select(pl.lit(1.0), *NAMES).to_numpy(order="c"),
        firsts["index"].to_numpy().astype(np.int64),
        firsts["is_attack"].to_numpy(),
        counts.to_numpy(),
        margins=(is_example & firsts["is_attack"]).to_numpy() * MARGIN,
    )


def folds(cases, by):
    """The cases' names in groups of about equal size, no source or family in two of them."""
    key = {"source": lambda it: it.source, "family": _family}[by]
    groups = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case.name)
    dealt = [[] for _ in range(FOLDS)]
    for _, names in sorted(groups.items(), key=lambda it: (-len(it[1]), it[0])):
        min(dealt, key=len).extend(names)
    return dealt


def _family(case):
    return case.family if case.kind == "malware" else case.source


def fitted_without(channels, cases, by):
    """For each case, weights that were fitted without its whole source or family."""
    weights_of = {}
    for names in folds(cases, by):
        weights_of |= dict.fromkeys(names, fit(channels.filter(~pl.col("case").is_in(names))))
    return weights_of


def held_out(channels, weights_of):
    """Each case's channels, scored by its own weights."""
    alike = defaultdict(list)
    for case, weights in weights_of.items():
        alike[tuple(weights.items())].append(case)
    parts = ((channels.filter(pl.col("case").is_in(it)), dict(w)) for w, it in alike.items())
    return pl.concat(scored(rows, weights) for rows, weights in parts if rows.height)


def outcomes(rows, others, cases):
    """For each case and view: whether it is `found`, `placed` or `flagged`."""
    is_loud = _log_odds >= 0
    facts = [(it.name, it.kind, bool(it.remotes), it.host_days) for it in cases]
    table = pl.DataFrame(facts, ["case", "kind", "has_remote", "host_days"], orient="row")
    channels = rows.group_by("case", "view").agg(
        loud=pl.struct("src_ip", pl.coalesce("name", pl.col("dst_ip").cast(pl.String)))
        .filter(is_loud)
        .n_unique(),
        right=(is_loud & pl.col("is_bad")).any(),
        placed=(is_loud & pl.col("remote").is_not_null()).any(),
    )
    loud = pl.col("loud").fill_null(0) + pl.col("other_incidents")
    return (
        table.join(others, on="case")
        .join(channels, on=["case", "view"], how="left")
        .with_columns(
            pl.col("placed").fill_null(False),
            loud=loud,
            found=pl.col("right").fill_null(False) | pl.col("other_found"),
        )
    )


def sentence(results, view="everything"):
    results = results.filter(view=view)
    bad, good = results.filter(kind="malware"), results.filter(kind="benign")
    found, flagged = bad["found"].sum(), (good["loud"] > 0).sum()
    placeable, long = bad.filter("found", "has_remote"), good.filter(pl.col("host_days") > 0)
    return (
        f"found {found} of {len(bad)} ({found / len(bad):.0%}), "
        f"{placeable['placed'].sum()} of {len(placeable)} with a known remote; "
        f"flagged {flagged} of {len(good)} ({flagged / len(good):.1%}); "
        f"{long['loud'].sum()} false in {long['host_days'].sum():.0f} host-days"
    )
