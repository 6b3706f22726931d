"""The hosts, riskiest first."""

import polars as pl

from tocsin.hunting import channels, overview
from tocsin.hunting.activity import host_totals
from tocsin.hunting.host_risk import host_risks
from tocsin.hunting.identities import identities
from tocsin.hunting.rollups import SPAN
from tocsin.hunting.scope import Scope
from tocsin.records.address import ADDRESS
from tocsin.records.events.known import BUILT_IN
from tocsin.records.flow import TIME
from tocsin.state.host_order import place
from tocsin.state.rollups import Rollup
from tocsin.verdict.scorecard import LOG_ODDS

_TEXTS = pl.List(pl.String)
_COUNTS = ("flows_opened", "flows_failed", "flows_received", "flows_served")
SCHEMA = pl.Schema(
    {
        "address": ADDRESS,
        "risk": pl.Float64(),
        "names": _TEXTS,
        "users": _TEXTS,
        "mac": pl.UInt64(),
        "role": pl.String(),
        "first_seen": TIME,
        "last_seen": TIME,
        "incidents": _TEXTS,
        "sent": pl.Int64(),
        "received": pl.Int64(),
        **dict.fromkeys(_COUNTS, pl.Int64()),
    }
)
_address = pl.col("address")


def inventory(scope: Scope) -> pl.DataFrame:
    """Home hosts that sent traffic, accused outside hosts, and any host that the scope names."""
    accused = host_risks(scope)
    wanted = scope.at_home("address") | _address.is_in(
        accused.filter("is_accused")["address"].implode()
    )
    wanted |= bool(scope.asked.hosts)
    # In terms that let the row groups of all other outsiders be skipped.
    outsiders = accused.filter("is_accused", ~scope.at_home("address")).select(place(_address))
    places = [pl.col("place").is_in(outsiders.to_series().implode()), *scope.home_places]
    nearby = pl.lit(True) if scope.asked.hosts else pl.any_horizontal(places)
    totals, known = pl.collect_all(
        [host_totals(scope, nearby, wanted), identities(scope, nearby, wanted)]
    )
    is_alone = len(scope.asked.hosts) == 1 and scope.asked.hosts[0].num_addresses == 1
    sightings = [
        totals.filter(pl.col("exists") | is_alone),
        known.drop_nulls("first_seen").filter(scope.is_in_period),
        accused.filter(wanted, pl.col("risk") > 0),
        *(() if scope.state.flows.segments() else _clients(scope, wanted)),
    ]
    times = pl.col("^(address|first_seen|last_seen)$")
    seen = pl.concat((it.select(times) for it in sightings), how="diagonal")
    hosts = seen.group_by("address").agg(SPAN)
    for more in (totals, known, accused, _roles(scope)):
        hosts = hosts.join(more.drop("first_seen", "last_seen", strict=False), "address", "left")
    serves = pl.col("flows_served") > pl.col("flows_opened")
    plain_role = (
        pl.when(~scope.at_home("address"))
        .then(pl.lit("outside"))
        .when(serves)
        .then(pl.lit("server"))
        .when(pl.col("flows_opened") > 0)
        .then(pl.lit("client"))
    )
    hosts = hosts.with_columns(
        pl.col("risk", *_COUNTS).fill_null(0),
        pl.col("names", "users", "incidents").fill_null(pl.lit([], _TEXTS)),
        role=pl.coalesce("role", plain_role),
    )
    order = -pl.col("risk"), pl.col("incidents").list.len() == 0, _address
    return hosts.sort(order).select(SCHEMA.names()).cast(SCHEMA)


def with_measurements(hosts: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    """A flat table, with the lists as text and each host's highest level of every signal."""
    highest = (
        channels.measurements(scope)
        .group_by(address="src_ip")
        .agg(pl.len().alias("channels"), pl.max(LOG_ODDS), pl.max(r"^channel\..*$"))
    )
    flat = hosts.with_columns(
        pl.col("names", "users", "incidents").list.join(" "),
        incident_count=pl.col("incidents").list.len(),
    )
    return flat.join(highest.collect(), "address", "left", maintain_order="left")


def _clients(scope: Scope, wanted: pl.Expr) -> list[pl.DataFrame]:
    """The clients in events, for input that has no flows."""
    time = pl.col("time")

    def make(events: pl.LazyFrame) -> pl.LazyFrame:
        return events.group_by(address="src_ip").agg(first_seen=time.min(), last_seen=time.max())

    rollups = (Rollup("clients", type, make) for type in BUILT_IN if type.has_connection)
    return [scope.rows(it, "address").filter(wanted).collect() for it in rollups]


def _roles(scope: Scope) -> pl.DataFrame:
    if (rows := overview.stored_table(scope.state, overview.ROLES)) is None:
        return pl.DataFrame(schema={"address": ADDRESS, "role": pl.String()})
    return rows.group_by("address").agg(pl.col("role").unique().sort().str.join(", ")).collect()
