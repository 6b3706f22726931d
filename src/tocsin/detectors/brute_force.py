"""Password guessing: many short sessions, all alike, with one server or across many."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.folding import SUBJECT, accused, subjects, with_subject
from tocsin.detectors.tracing import Trace, active_minutes, in_windows, into_stories, trace
from tocsin.features.contacts import (
    CHANNEL,
    CONTACTS,
    is_bulky,
    of_hosts,
    size_spread,
    totals,
    typical_size,
)
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store, frequent, gather
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import counted, lasting, volume

# People log in to these, and not often. Programs call databases, shares and mail all day long.
_FTP, _KERBEROS = 21, 88
_LOGIN_PORTS = (_FTP, 22, 23, 2222, 2323, 3389, 5900, 5901, 5985, 5986)
_BACK_END_PORTS = (_KERBEROS, 389, 636, 1433, 1521, 3306, 5432, 6379)
_PROGRAM_PORTS = (110, 139, 143, 445, 465, 587, 993, 995, *_BACK_END_PORTS)
_WEB_PORTS = (53, 80, 443, 3128, 8000, 8080, 8443)
# The fewest sessions in a window, by kind of port.
_WINDOW, _LEAST = 10, {"login": 10, "program": 60, "other": 150, "web": 300}
_LEAST_SLOW = 30  # Logins in a day, from outside.
_LEAST_SPRAYED = {"login": 10, "program": 25}
_LEAST_COMMANDS, _SECONDS_A_COMMAND = 200, 3  # Packets to an FTP server that sends no file.
_SURE_SESSIONS = 15  # Guessing tools open about as many at once.
_SURE_BACK_END = 60  # In one minute. Servers and their health checks log in more slowly.
_SURE_FROM_OUTSIDE = 1_000  # By one of several outsiders, in one window.
_LEAST_FOR_EACH_BULKY = 5  # A guess that succeeds may lead to a long session, but few do.
_SLOT = 5  # Minutes. A job is at work in half of them.
_WIDEST_SPREAD = {"login": 0.8, "program": 0.3, "other": 0.15, "web": 0.3}  # In doublings.
_SUMS = ("dialogues", "logins", "size_sum", "size_squares")

_sessions, _port = pl.col("dialogues"), pl.col("port")
_port_kind = (
    pl.when(_port.is_in(_PROGRAM_PORTS))
    .then(pl.lit("program"))
    .when(_port.is_in(_LOGIN_PORTS) | (pl.col("logins") * 2 > _sessions))
    .then(pl.lit("login"))
    .when(_port.is_in(_WEB_PORTS))
    .then(pl.lit("web"))
    .otherwise(pl.lit("other"))
)


def _by_port_kind(limits: dict[str, int] | dict[str, float]) -> pl.Expr:
    return _port_kind.replace_strict(limits, default=None)


_mostly_short = _sessions >= pl.max_horizontal(1, _LEAST_FOR_EACH_BULKY * pl.col("bulky"))
_alike = _mostly_short & (size_spread() <= _by_port_kind(_WIDEST_SPREAD))


class BruteForce(Detector):
    name = "brute_force"
    reads = (CONTACTS,)

    def lacks(self, site: Site) -> str | None:
        if site.is_sampled:
            return "sampled packets do not show whole connections"
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        windows = _windows(_dialogues(shard, site).filter(is_host(host)), _WINDOW).filter(_alike)
        measures = {
            f"like sessions on one {kind} port in {_WINDOW} minutes": (
                _sessions.filter(_port_kind == kind),
                least,
            )
            for kind, least in _LEAST.items()
        }
        return closest(windows, measures)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        dialogues = _dialogues(shard, site).collect()
        # One host's sessions on one port bound both those with one server and the servers.
        busy = frequent(dialogues, ["src_ip", "port"], "dialogues", _LEAST["login"])
        if busy.is_empty() and _FTP not in dialogues["port"]:
            return NO_SUSPECTS
        repeated = frequent(busy, CHANNEL, "dialogues", _LEAST["login"]).lazy()
        guessing = _windows(repeated, _WINDOW).filter(_sessions >= _by_port_kind(_LEAST), _alike)
        slow = (
            _windows(repeated.filter(~site.home.holds("src_ip")), DAY)
            .filter(_sessions >= _LEAST_SLOW, _port_kind == "login", _alike)
            .with_columns(slow=True)
        )
        shapes = [guessing, slow, _spraying(busy.lazy()), _within_ftp_sessions(shard)]
        found = pl.concat(shapes, how="diagonal").with_columns(kind=_port_kind).collect()
        if found.is_empty():
            return NO_SUSPECTS
        habits = _habits(of_hosts(dialogues.lazy(), found["src_ip"]), site)
        is_routine = pl.when(kind="login").then("is_check").otherwise("is_job")
        return found.lazy().join(habits, on=CHANNEL).filter(~is_routine)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        stories = into_stories(with_subject(_without_transfers(suspects, store), site), SUBJECT)
        traces = trace(store, [stories], (_sessions > 0) & (~is_bulky() | (_port == _FTP)))
        by_story = stories.partition_by("story", as_dict=True)
        for story, (teller, subject) in subjects(stories).items():
            yield _finding(traces[story], by_story[story,], teller, subject)


def _dialogues(shard: Shard, site: Site) -> pl.LazyFrame:
    """The sums are of the short dialogues. The `bulky` ones are only counted."""
    dialogues = shard.unmerged(CONTACTS).filter(_sessions > 0, is_tcp | (_port == _KERBEROS))
    dialogues = dialogues.select(*CHANNEL, "minute", *_SUMS).collect().lazy()
    # Anything may call a web server outside often, so only guesses against ours count.
    is_web = _port.is_in(_WEB_PORTS) & (pl.col("logins") == 0)
    dialogues = dialogues.filter(~is_web | site.home.holds("dst_ip"))
    short = pl.col(_SUMS) * ~is_bulky()
    return dialogues.select(*CHANNEL, "minute", short, bulky=_sessions * is_bulky())


def _windows(dialogues: pl.LazyFrame, length: int) -> pl.LazyFrame:
    windows = in_windows(dialogues, length).group_by(*CHANNEL, "window")
    return windows.agg(*totals(*_SUMS), pl.sum("bulky"), *active_minutes())


def _habits(dialogues: pl.LazyFrame, site: Site) -> pl.LazyFrame:
    """What a program does all the time is its job, and once a minute at most, a health check."""
    minute = pl.col("minute")
    slots = (minute // _SLOT).n_unique()
    is_job = (slots * _SLOT >= 30) & (slots * _SLOT * 60 >= site.observed_seconds / 2)
    is_slow = _sessions.sum() <= 1.1 * (minute.max() - minute.min() + 1)
    habits = dialogues.group_by(CHANNEL).agg(is_job=is_job, is_check=is_job & is_slow)
    return habits.with_columns(pl.col("is_check") & site.home.holds("src_ip"))


def _spraying(dialogues: pl.LazyFrame) -> pl.LazyFrame:
    """Sessions of one size with many hosts, on one port and within an hour."""
    of_source = ("src_ip", "port", "window")
    size = typical_size().log(2)
    return (
        _windows(dialogues.filter(_port_kind.is_in(list(_LEAST_SPRAYED))), HOUR)
        .filter(_mostly_short)
        .filter((size - size.median().over(of_source)).abs() <= 0.5)
        .filter(pl.len().over(of_source) >= _by_port_kind(_LEAST_SPRAYED))
    )


def _within_ftp_sessions(shard: Shard) -> pl.LazyFrame:
    """Some FTP servers take any number of guesses on one connection."""
    commands = pl.col("src_packets")
    seconds = (pl.col("last") - pl.col("first")).dt.total_seconds()
    return (
        shard.unmerged(CONTACTS)
        .filter(_port == _FTP, is_tcp, _sessions > 0)
        .group_by(*CHANNEL, window=pl.col("minute") // HOUR)
        .agg(*totals("dialogues", "logins", "src_packets", "first", "last"), *active_minutes())
        .filter(commands >= _LEAST_COMMANDS, commands >= 20 * _sessions)
        .filter(commands * _SECONDS_A_COMMAND >= seconds)
        .select(*CHANNEL, "dialogues", "logins", "since", "until", commands=commands)
    )


def _without_transfers(suspects: pl.DataFrame, store: Store) -> pl.DataFrame:
    """An FTP login that succeeds is followed by transfers, which either side may open."""
    is_ftp = _port == _FTP
    servers = suspects.filter(is_ftp)["dst_ip"]
    if servers.is_empty():
        return suspects

    def transfers(shard: Shard) -> pl.LazyFrame:
        data = shard.unmerged(CONTACTS).filter(is_tcp, _port >= 1024, pl.col("futile") == 0)
        sides = ("src_ip", "dst_ip")
        both_ways = (data.select("port", src_ip=a, dst_ip=b) for a, b in (sides, sides[::-1]))
        return pl.concat(both_ways).filter(pl.col("dst_ip").is_in(servers.implode())).unique()

    counts = gather(store, transfers).group_by("src_ip", "dst_ip").agg(transfers=_port.n_unique())
    return suspects.join(counts, on=["src_ip", "dst_ip"], how="left").filter(
        ~is_ftp | (pl.col("transfers").fill_null(0) * 2 < _sessions)
    )


def _is_sure(traced: Trace, windows: pl.DataFrame, teller: str) -> bool:
    windows = windows.filter(pl.col("slow").is_null())
    if teller == "outsiders" and traced.sources.count > 1:  # The Internet's usual knocking.
        windows = windows.filter(_sessions >= _SURE_FROM_OUTSIDE)
    windows = windows.filter(pl.col("kind").is_in(["login", "program"]))
    if windows.is_empty():
        return False
    if _is_spray(traced):
        return True
    if windows["port"].is_in(_BACK_END_PORTS).all():
        is_pool = traced.totals["lingering"] * 2 > traced.totals["flows"]  # Opened and kept.
        return _busiest_minute(traced) >= _SURE_BACK_END and not is_pool
    return bool(traced.totals["dialogues"] >= _SURE_SESSIONS or windows["commands"].count())


def _is_spray(traced: Trace) -> bool:
    return traced.targets.count >= _LEAST_SPRAYED["login"]


def _busiest_minute(traced: Trace) -> int:
    return max(int(row["dialogues"]) for row in traced.minutes)


def _finding(traced: Trace, windows: pl.DataFrame, teller: str, subject: str) -> Finding:
    sessions = traced.totals["dialogues"]
    size, spread = pl.DataFrame([traced.totals]).select(a=typical_size(), b=size_spread()).row(0)
    deed = f"opened {counted(sessions, 'short, similar session')} with"
    if windows["commands"].null_count() == 0:
        deed = f"sent {counted(traced.totals['src_packets'], 'packet')}, and moved no file, to"
    return traced.finding(
        kind="brute_force",
        subject=subject,
        severity=Severity.MEDIUM if _is_sure(traced, windows, teller) else Severity.LOW,
        strength=strength(sessions, _LEAST["login"]),
        summary=f"{accused(traced, teller)} {deed} {traced.targets} on {traced.port_names()} in "
        f"{lasting(traced.seconds)}, as in password "
        f"{'spraying' if _is_spray(traced) else 'guessing'}.",
        evidence=(
            Evidence("busiest minute", _busiest_minute(traced), "sessions"),
            Evidence("typical session", volume(round(size))),
            Evidence("spread of sizes", round(100 * (2**spread - 1)), "%"),
        ),
        techniques=("T1110.003",) if _is_spray(traced) else ("T1110.001",),
        chart=traced.timeline("dialogues", "sessions"),
    )
