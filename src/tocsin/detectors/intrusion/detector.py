"""The base class of detectors that sum the acts of a host, or a pair of hosts, over an episode."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.intrusion.acts import Act
from tocsin.detectors.intrusion.baselined import BaselinedDetector, entry
from tocsin.detectors.intrusion.finding_parts import accounts_of, episodes, ranked, selector_of
from tocsin.detectors.intrusion.rows import PAIR, with_accounts
from tocsin.detectors.scored import worst
from tocsin.detectors.tracing import into_stories
from tocsin.features import roles
from tocsin.features.actions import ACTIONS, account, action, name
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Finding, Hosts, Severity
from tocsin.records.wording import listed
from tocsin.verdict.scorecard import LOG_ODDS, LOW_FROM

NO_ACTIONS = "the input has no logins, remote calls or directory searches"
_EPISODE_GAP = 30  # Minutes of quiet that end an episode.
_MIN_STEADY_HOURS = 8
_MAX_SEPARATE_TARGETS, _MAX_NAME = 20, 80
_MEMBER = ("act", *PAIR, "port", "account", "first", "last", "count")
_HIGH_SEVERITY_WEIGHT = 7  # An attack of this weight is a likely compromise by itself.
_AS = pl.lit("as")
_act, _count = pl.col("act"), pl.col("count")


class ActDetector(BaselinedDetector):
    reads = (ACTIONS, CONTACTS)
    acts: tuple[Act, ...]
    subject: tuple[str, ...] = ("src_ip",)
    context: tuple[str, ...] = ()  # The columns that `measure` adds, which are true or false.

    @abstractmethod
    def rows(self, shard: Shard, site: Site) -> pl.DataFrame:
        """The shard's actions, with any further columns that the acts' tests need."""

    def lacks(self, site: Site) -> str | None:
        return None if site.has_actions else NO_ACTIONS

    def learned(self, shard: Shard, site: Site) -> pl.DataFrame:
        """Baseline entries: administrative acts by host and by account, and those hosts' logins."""
        rows = self.rows(shard, site)
        if rows.is_empty():
            return rows.select("src_ip", entry("src_ip"))
        done = self._observed_acts(rows, site).filter(self._is("administration"))
        held = rows.filter(action.is_in(["login", "ticket"]), account != "")
        entries = (
            done.select("src_ip", entry("src_ip", "act")),
            done.select("src_ip", entry("src_ip", "act", "account")),
            of_hosts(held.lazy(), done["src_ip"]).select("src_ip", entry("src_ip", _AS, "account")),
        )
        return pl.concat(it.lazy() for it in entries).drop_nulls().unique().collect()

    @property
    def hostile(self) -> set[str]:
        return {f"{self.name}.{act.name}" for act in self.acts if act.nature == "attack"}

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        rows = self.rows(shard, site)
        if rows.is_empty() or (done := self._observed_acts(rows, site)).is_empty():
            return NO_SUSPECTS
        measured = self._measure_episodes(done, site)
        # The context from other shards can only lower the score, so this is an upper bound.
        unknown = measured.with_columns(pl.lit(None, pl.Boolean).alias(it) for it in self.context)
        is_notable = self.scorecard.scored(unknown, site.tuning)[LOG_ODDS] >= site.tuning[LOW_FROM]
        if site.tuning.has_first_cut:
            measured = measured.filter(is_notable | pl.col("is_expected"))
        return measured.lazy() if measured.height else NO_SUSPECTS

    def describe(self, row: Mapping[str, Any]) -> str:
        targets = sorted({it["dst_ip"] for it in row["members"]})
        since = min(it["first"] for it in row["members"])
        return f"requests to {listed(list(map(to_text, targets)))} from {since:%F %R}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        graded = scored.with_columns(is_medium=pl.col(LOG_ODDS) >= 0)
        # Many targets, as with a worm or a software rollout, make one finding.
        is_wide = (
            pl.struct(self.subject).n_unique().over("src_ip", "is_medium") > _MAX_SEPARATE_TARGETS
        )
        graded = graded.with_columns(pl.when(~is_wide).then(it) for it in self.subject[1:])
        for rows in into_stories(graded, (*self.subject, "is_medium")).partition_by("story"):
            yield self._finding(rows, site)

    def _is(self, nature: str) -> pl.Expr:
        return _act.is_in([act.name for act in self.acts if act.nature == nature])

    def _observed_acts(self, rows: pl.DataFrame, site: Site) -> pl.DataFrame:
        """One row for each action and matching act. Subjects with only context acts are dropped."""
        shown = {act.name: act.rows(site.tuning).fill_null(False) for act in self.acts}
        tests = rows.lazy().select(**shown).collect()
        kept = rows.select(*_MEMBER[1:], "name", "minute")
        seen = [test for test in tests if test.any()] or [tests.to_series()]
        done = pl.concat(kept.filter(test).with_columns(act=pl.lit(test.name)) for test in seen)
        done = done.filter((~self._is("context")).any().over(self.subject))
        if done.is_empty():
            return done
        return with_accounts(done, of_hosts(rows.lazy(), done["src_ip"].unique()).collect())

    def _is_expected(self, site: Site) -> pl.Expr:
        by_account = (
            account.is_null()
            | self.remembers("src_ip", "act", "account")
            | (pl.col("is_presumed") & self.remembers("src_ip", _AS, "account"))
        )
        # If the baseline has this act for the host, the account decides. Otherwise the host's role
        # does.
        is_known = self.remembers("src_ip", "act")
        by_role = roles.is_set(site, roles.ADMIN_HOST, "src_ip")
        return self._is("administration") & pl.when(is_known).then(by_account).otherwise(by_role)

    def _measure_episodes(self, done: pl.DataFrame, site: Site) -> pl.DataFrame:
        """A row for each episode. Expected acts are not counted."""
        keys, is_fresh = (*self.subject, "episode"), ~pl.col("is_expected")
        hours = (pl.col("minute") // HOUR).n_unique().over(*PAIR, "act")
        done = episodes(done, self.subject, _EPISODE_GAP).with_columns(
            is_expected=self._is_expected(site),
            is_steady=self._is("administration") & (hours >= _MIN_STEADY_HOURS),
            in_minute=_count.sum().over(*PAIR, "act", "minute"),
        )
        is_main = ~self._is("context")
        all_expected = (pl.col("is_expected") | ~is_main).all().over(keys)
        done = done.with_columns(is_expected=pl.col("is_expected") | all_expected)
        amounts = {
            "times": _count.sum(),
            "names": name.n_unique(),
            "accounts": account.n_unique(),
            "hosts": pl.col("dst_ip").n_unique(),
            "busiest_minute": pl.max("in_minute"),
        }
        each = (
            done.filter(is_fresh)
            .group_by(*keys, "act")
            .agg(**amounts, example=name.min().str.head(_MAX_NAME))
        )
        wide = each.group_by(keys).agg(
            pl.col(column).filter(_act == act.name).first().alias(act.name + suffix)
            for act in self.acts
            for column, suffix in ((act.amount, ""), ("example", "_name"))
            if not suffix or "{name}" in act.deed
        )
        is_reported = is_fresh | pl.col("is_expected").all()
        return (
            done.group_by(keys)
            .agg(
                pl.col("is_expected").all(),
                is_steady=(pl.col("is_steady") | ~is_main | ~is_fresh).all() & is_fresh.any(),
                began=pl.struct("first", "dst_ip").sort().first(),
                since=pl.min("minute"),
                until=pl.max("minute"),
                members=pl.struct(_MEMBER).filter(is_reported),
            )
            .join(wide, on=keys, how="left")
            .drop("episode")
        )

    def _finding(self, rows: pl.DataFrame, site: Site) -> Finding:
        row, weights = worst(rows, "since", "began"), self.scorecard.weights(site.tuning)

        def term(act: Act) -> float:
            signal = f"{self.name}.{act.name}"
            return float(row[signal] * weights[signal])

        held = [act for act in self.acts if rows[f"{self.name}.{act.name}"].sum() > 0]
        held.sort(key=lambda act: (act.nature == "context", -term(act)))
        main = [act for act in held if act.nature != "context"] or held
        members = rows["members"].explode(empty_as_null=False).struct.unnest()
        members = members.filter(_act.is_in([act.name for act in main]) | (not main))
        source, targets = to_text(row["src_ip"]), ranked(members, "dst_ip")
        accounts, evidence = accounts_of(members)
        deeds = [act.signal.reason(row) for act in held if term(act) > 0]
        did = " and ".join(deeds[:2])
        start, end = members.select(pl.min("first"), pl.max("last")).row(0)
        verdict = self.scorecard.verdict(row, site.tuning, *evidence)
        if verdict["severity"] == Severity.MEDIUM and any(
            act.nature == "attack" and term(act) >= _HIGH_SEVERITY_WEIGHT for act in held
        ):
            verdict["severity"] = Severity.HIGH
        return Finding(
            kind=self.name,
            subject=" to ".join(to_text(row[it]) if row[it] else "many" for it in self.subject),
            start=start,
            end=end,
            sources=Hosts.of(source),
            targets=targets,
            flows=1,  # Counted later, by the selector.
            summary=f"{source} called {targets}{f' as {listed(accounts)}' * bool(accounts)}"
            f"{f', and {did}' * bool(did)}.",
            techniques=tuple(dict.fromkeys(act.technique for act in held if act.technique)),
            selector=selector_of(members, Hosts.of(source), targets),
            **verdict,
        )
