"""A site's baseline, learned without labels: normal host activity, routine findings, servers."""

from dataclasses import dataclass
from ipaddress import ip_network
from typing import Self

import numpy as np

from tocsin.learning.host_baseline import HostBaseline
from tocsin.stored import Doubles, Integers, Stored, Words, require


@dataclass(frozen=True)
class RoutineFinding(Stored, kind="habit"):
    """A finding that ran through most of the training period. An empty list means any."""

    finding_kind: str
    sources: tuple[str, ...]  # Addresses or prefixes, as are the targets.
    targets: tuple[str, ...]
    ports: tuple[int, ...]
    domains: tuple[str, ...]
    hours: int
    hourly_flows: float
    summary: str
    was_medium: bool

    def __post_init__(self) -> None:
        for network in (*self.sources, *self.targets):
            ip_network(network)


@dataclass(frozen=True)
class Channels(Stored, kind="channels"):
    """The (source, target, port) triples that were active in many hours of training."""

    ends: Words  # The high and the low half of each source, then of each target.
    ports: Integers  # -1 for none.
    hours: Integers
    hourly_flows: Doubles

    def __post_init__(self) -> None:
        shapes = {self.ports.shape, self.hours.shape, self.hourly_flows.shape, self.ends.shape[1:]}
        require(len(shapes) == 1 and self.ends.shape == (4, len(self.ports)), "bad channels")

    @classmethod
    def none(cls) -> Self:
        empty = np.empty(0, np.int64)
        return cls(np.empty((4, 0), np.uint64), empty, empty, np.empty(0))


@dataclass(frozen=True)
class KnownServers(Stored, kind="familiar"):
    """The servers and client programs seen in training, and the top channel scores."""

    servers: str  # Domains, and addresses as numbers, one on each line.
    programs: str  # JA4 fingerprints and user agents, likewise.
    log_odds: Doubles  # Of the channels that were reported in training, highest first.


@dataclass(frozen=True)
class Baseline(Stored, kind="baseline"):
    usual: HostBaseline | None  # None after too little traffic.
    habits: tuple[RoutineFinding, ...]
    channels: Channels
    observed_seconds: float
    left_out: int  # The number of findings whose traffic was excluded from training.
    routine: tuple[str, ...] | None = None  # Which host and account does which administrative act.
    administration: tuple[str, ...] = ()  # The summaries of the findings that this explains.
    familiar: KnownServers | None = None
