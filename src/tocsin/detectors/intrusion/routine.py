"""What a site's administrators and servers do, learned from a period of normal traffic."""

from collections.abc import Sequence

import polars as pl

from tocsin.detectors.intrusion.credential_attack import CredentialAttack
from tocsin.detectors.intrusion.discovery import Discovery
from tocsin.detectors.intrusion.lateral_movement import LateralMovement
from tocsin.detectors.intrusion.name_poisoning import NamePoisoning
from tocsin.features.site import COVERAGE, Site
from tocsin.features.summary import HOUR, Shard, Store, gather
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.finding import Finding, Severity

_MIN_HOURS = 6  # With traffic. A shorter period has not seen who usually logs in where.


def learn_routine(
    store: Store, site: Site, findings: Sequence[Finding]
) -> tuple[tuple[str, ...] | None, list[Finding]]:
    """The entries that each `BaselinedDetector` reads, and the findings that they explain.

    Nothing is learned of a host that also did what only attackers do.
    """
    minutes = gather(store, lambda shard: shard[COVERAGE].select("minute"))["minute"]
    if (minutes // HOUR).n_unique() < _MIN_HOURS:
        return None, []
    lateral = LateralMovement()
    detectors = {it.name: it for it in (lateral, CredentialAttack(), Discovery(), NamePoisoning())}

    def is_attack(finding: Finding) -> bool:
        if finding.kind not in detectors:
            return finding.severity >= Severity.HIGH
        is_hostile = not detectors[finding.kind].hostile.isdisjoint(dict(finding.signals))
        return is_hostile and finding.severity >= Severity.MEDIUM

    def learned(shard: Shard) -> pl.DataFrame:
        shard = shard.in_memory()
        return pl.concat(it.learned(shard, site) for it in detectors.values())

    attackers = {host for it in findings if is_attack(it) for host in it.sources.addresses}
    excluded = pl.Series(list(map(to_number, attackers)), dtype=ADDRESS)
    entries = pl.concat([*store.map(learned), lateral.learned_sessions(store, site)])
    kept = entries.filter(~pl.col("src_ip").is_in(excluded.implode()))["entry"]
    explained = [
        it for it in findings if it.kind in detectors and attackers.isdisjoint(it.sources.addresses)
    ]
    return tuple(kept.unique().sort()), explained
