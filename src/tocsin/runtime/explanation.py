"""Runs detection on all the traffic, and explains the outcome for one host."""

from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_network
from typing import Any

import polars as pl

from tocsin.detectors.detector import Detector, is_host
from tocsin.detectors.scored import ScoredDetector
from tocsin.detectors.screening import screen_store
from tocsin.errors import TocsinError
from tocsin.features.contacts import CONTACTS, totals
from tocsin.features.direction_correction import with_corrected_direction
from tocsin.features.messages import HOST_NAMES, QUERIES
from tocsin.features.names import names_of
from tocsin.features.site import Site, survey
from tocsin.features.summary import Shard, Store, gather
from tocsin.features.summary_store import summarise_batches
from tocsin.records.address import to_number, to_text
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.explanation import Explanation, Opinion, Outcome, Service
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, listed, service
from tocsin.runtime.history import stored_summaries
from tocsin.runtime.pipeline import Pipeline, find
from tocsin.runtime.recording import with_exceptions, with_verdicts
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State
from tocsin.triage.allow_list import is_allowed
from tocsin.triage.stories import as_incident

_MAX_SHOWN = {"flows": 6, "src_bytes": 3, "dst_bytes": 3}  # Services with the most of each.
_SERVICE = ["protocol", "port"]
_SUMS = ("flows", "failed", "src_bytes", "dst_bytes")


def explain_host(pipeline: Pipeline, batches: Iterable[Batch], host: str) -> Explanation:
    """`host` is an address, or a name that DHCP or DNS gave to one."""
    with summarise_batches(
        [*pipeline.summaries, CONTACTS, QUERIES], batches, pipeline.threads
    ) as read:
        return _explain(pipeline, read, host)


def explain_stored(pipeline: Pipeline, state: State, host: str) -> Explanation:
    """Explain from a state directory's stored summaries, with its exceptions and verdicts."""
    summaries = list(dict.fromkeys([*pipeline.summaries, CONTACTS, QUERIES]))
    with stored_summaries(state, summaries) as read:
        return _explain(with_verdicts(with_exceptions(pipeline, state), state), read, host)


def _explain(pipeline: Pipeline, read: Store, host: str) -> Explanation:
    store = with_corrected_direction(read)
    number = _address(store, host)
    address, contacts = to_text(number), _contacts(store, number)
    if contacts["first"].is_null().all():
        raise TocsinError(f"The input has no traffic from or to {host}.")
    detection, opinions, site = _run_detectors(pipeline, store, address)
    flows = contacts.filter(pl.col("protocol") != "arp")
    called, served = (flows.filter(is_host(number, side)) for side in ("src_ip", "dst_ip"))
    first, last = contacts.select(pl.min("first"), pl.max("last")).row(0)
    return Explanation(
        address,
        names_of(store, [address]).get(address),
        any(prefix.overlaps(ip_network(address)) for prefix in site.home.prefixes),
        first,
        last,
        called=_services(store, called, "src", "dst"),
        served=_services(store, served, "dst", "src"),
        largest_upload=_largest_upload(store, called),
        flows_opened=int(called["flows"].sum()),
        flows_received=int(served["flows"].sum()),
        opinions=opinions,
        detection=detection,
    )


def _address(store: Store, host: str) -> int:
    try:
        return to_number(host.strip())
    except ValueError:
        is_named = pl.col("name") == host.strip().lower().removesuffix(".")
    named = gather(store, lambda shard: shard.unmerged(HOST_NAMES).filter(is_named))
    addresses: list[int] = named["address"].unique().sort().to_list()
    if not addresses:
        raise TocsinError(f'"{host}" is neither an address nor a name that the input gives to one.')
    if len(addresses) > 1:
        raise TocsinError(f"{host} is {listed(list(map(to_text, addresses)), 8)}. Name one.")
    return addresses[0]


def _contacts(store: Store, host: int) -> pl.DataFrame:
    """The host's channels. DNS logs have no flows, so they add only when it was seen."""

    def involving(shard: Shard) -> pl.LazyFrame:
        involved = is_host(host) | is_host(host, "dst_ip")
        channels = (
            shard.unmerged(CONTACTS)
            .filter(involved)
            .group_by("src_ip", "dst_ip", "protocol", "port")
            .agg(totals(*_SUMS, "first", "last"))
        )
        asked = shard.unmerged(QUERIES).filter(involved).select(pl.min("first"), pl.max("last"))
        return pl.concat([channels, asked], how="diagonal")

    return gather(store, involving)


def _services(store: Store, channels: pl.DataFrame, own: str, other: str) -> list[Service]:
    """The services with the most flows or bytes, and then all the others as one."""
    each = channels.group_by(_SERVICE).agg(totals(*_SUMS)).sort(_SERVICE)
    is_shown = pl.any_horizontal(
        pl.col(name).rank("ordinal", descending=True) <= most for name, most in _MAX_SHOWN.items()
    )
    shown = each.filter(is_shown | (pl.len() <= sum(_MAX_SHOWN.values())))
    top = _totals_by(channels.join(shown, _SERVICE, "semi", nulls_equal=True), _SERVICE, other)
    top = top.sort("flows", f"{own}_bytes", *_SERVICE, descending=[True, True, False, False])
    rows = [(service(it["protocol"], it["port"]), it) for it in top.iter_rows(named=True)]
    if more := each.height - shown.height:
        rest = channels.join(shown, _SERVICE, "anti", nulls_equal=True).with_columns(all=True)
        rows.append(
            (counted(more, "other service"), _totals_by(rest, ["all"], other).to_dicts()[0])
        )
    return _as_services(store, rows, own, other)


def _largest_upload(store: Store, called: pl.DataFrame) -> Service | None:
    """A service's busiest peer need not be the one that it sent most to."""
    largest = called.filter(pl.col("src_bytes") > 0).sort(-pl.col("src_bytes"), "dst_ip", *_SERVICE)
    rows = _totals_by(largest.head(1), _SERVICE, "dst").to_dicts()
    named = _as_services(
        store, [(service(it["protocol"], it["port"]), it) for it in rows], "src", "dst"
    )
    return next(iter(named), None)


def _totals_by(channels: pl.DataFrame, by: list[str], other: str) -> pl.DataFrame:
    peer = f"{other}_ip"
    return (
        channels.group_by(*by, peer)
        .agg(totals(*_SUMS))
        .sort("flows", peer, descending=[True, False])
        .group_by(by)
        .agg(*totals(*_SUMS), peers=pl.len(), peer=pl.first(peer))
    )


def _as_services(
    store: Store, rows: list[tuple[str, dict[str, Any]]], own: str, other: str
) -> list[Service]:
    names = names_of(store, (to_text(row["peer"]) for _, row in rows))
    return [
        Service(
            name,
            row["flows"],
            row["failed"],
            row["peers"],
            row[f"{own}_bytes"],
            row[f"{other}_bytes"],
            busiest_peer=to_text(row["peer"]),
            busiest_peer_name=names.get(to_text(row["peer"])),
        )
        for name, row in rows
    ]


def _run_detectors(
    pipeline: Pipeline, store: Store, host: str
) -> tuple[Detection, list[Opinion], Site]:
    site = survey(store, pipeline.settings.home, pipeline.settings.tuning)
    results = [find([detector], site, store) for detector in pipeline.detectors]
    unjudged = {name: why for _, reasons in results for name, why in reasons.items()}
    detection = pipeline.triage([f for found, _ in results for f in found], site, store, unjudged)
    able = [detector for detector in pipeline.detectors if detector.name not in unjudged]
    approaches = _nearest_misses(able, site, store, to_number(host))
    scored = [detector for detector in able if isinstance(detector, ScoredDetector)]
    subjects = {
        detector.name: detector.closest(suspects, site, store, to_number(host))
        for detector, suspects in zip(scored, screen_store(scored, site, store), strict=True)
    }
    shown, opinions = {incident.id for incident in detection}, []
    for detector, (findings, _) in zip(pipeline.detectors, results, strict=True):
        name, accusing = (
            detector.name,
            [f for f in findings if f.sources.has_any_in(ip_network(host))],
        )
        outcome: Outcome = "could not judge" if name in unjudged else "no finding"
        reason = unjudged.get(name, "")
        if accusing:
            outcome, reason = _outcome(accusing, shown, pipeline, store)
        measured = approaches.get(name, ()), subjects.get(name, ())
        opinions.append(Opinion(name, outcome, reason, *measured))
    concerning = TrafficFilter(hosts=(ip_network(host),)).incidents(detection)
    return replace(detection, incidents=concerning), opinions, site


def _nearest_misses(
    detectors: list[Detector], site: Site, store: Store, host: int
) -> dict[str, tuple[Evidence, ...]]:
    shards = list(store.map(lambda shard: [it.explain(shard, site, host) for it in detectors]))
    return {
        detector.name: tuple(item for shard in shards for item in shard[index])
        for index, detector in enumerate(detectors)
    }


def _outcome(
    findings: list[Finding], shown: set[str], pipeline: Pipeline, store: Store
) -> tuple[Outcome, str]:
    """What triage did with a detector's findings, and the worst of them."""
    names = names_of(
        store, {a for f in findings for a in f.sources.addresses + f.targets.addresses}
    )
    incidents = sorted((as_incident(f, names) for f in findings), key=lambda it: (-it.score, it.id))
    if incident := next((it for it in incidents if it.id in shown), None):
        return "incident", incident.summary
    allowed = is_allowed(incidents[0], pipeline.settings.allow)
    return "allowed" if allowed else "absorbed", incidents[0].summary
