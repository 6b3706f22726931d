"""Joins the two directions of each connection into a flow, with its originator and state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.flow import END_REASON, FLOW, TIME, TcpFlag
from tocsin.sources import derived
from tocsin.sources.corrections import with_tunnels_unjudged
from tocsin.sources.stitching.connections import Connections, Flags, Numbers, changes, is_icmp_reply

_FIN, _SYN, _RST, _ACK = (int(TcpFlag[name]) for name in ("FIN", "SYN", "RST", "ACK"))
_NEVER = np.iinfo(np.int64).max
_PORT_CLASSES = (1024, 32768)  # Well-known ports, then registered ones, then ephemeral ones.
_FTP_DATA = 20
_PROBES = (0, _ACK, _FIN, _FIN | _ACK, int(TcpFlag.FIN | TcpFlag.PSH | TcpFlag.URG))
_IS_PROBE = np.isin(np.arange(256), _PROBES)
_COPIED_COLUMNS = ("service", "server_name", "sensor", "sampling_rate", "time_resolution", "label")


def join_sides(connections: Connections) -> pl.DataFrame:
    """One Flow for each row of the connections, in their order."""
    records, heads = connections.records, connections.row_heads
    opener_is_forward, known = _orient(connections)
    outward = connections.forward == opener_is_forward[connections.connection]
    counted = _records_to_count(connections)
    ends = records.select("protocol", "src_ip", "src_port", "dst_ip", "dst_port")
    first = ends[heads].with_columns(outward=outward[heads])
    start = connections.start[heads]
    flows = first.select(
        "protocol",
        *(
            pl.when("outward").then(f"{side}_{part}").otherwise(f"{other}_{part}")
            for side, other in (("src", "dst"), ("dst", "src"))
            for part in ("ip", "port")
        ),
        start=pl.Series(start).cast(TIME),
        duration=(np.maximum.reduceat(connections.end, heads) - start) / 1e6,
        direction_known=known[connections.connection[heads]],
    ).with_columns(
        *_sides(connections, outward, counted),
        *(_first_known(records[name], heads, outward) for name in ("icmp_type", "icmp_code")),
        *(
            _first_known(records[name], heads, counted)
            for name in _COPIED_COLUMNS
            if name in records
        ),
        cut=connections.row_is_cut,
    )
    return with_tunnels_unjudged(FLOW.conform(_with_state(flows)))


def _sides(connections: Connections, outward: Flags, counted: Flags) -> list[pl.Series]:
    """What each side sent. A count is null if none of the row's records has it."""
    heads = connections.row_heads
    columns = [pl.Series("answered", _any(~outward & connections.spoke, heads))]
    for name, combine in (("packets", np.add), ("bytes", np.add), ("flags", np.bitwise_or)):
        values = connections.column(f"src_{name}")
        given = connections.records[f"src_{name}"].is_not_null().to_numpy()
        known = pl.Series(_any(given, heads))
        for side, sent in (("src", outward), ("dst", ~outward)):
            total = pl.Series(f"{side}_{name}", combine.reduceat(values * (sent & counted), heads))
            columns.append(total if known.all() else total.set(~known, None))
    return columns


def _any(marked: Flags, heads: Numbers) -> Flags:
    """Whether each group has a marked record. As a rule none has, or all have."""
    if marked.all() or not marked.any():
        return np.full(len(heads), marked[0])
    return np.logical_or.reduceat(marked, heads)


def _first_known(values: pl.Series, heads: Numbers, preferred: Flags) -> pl.Series:
    """Each row's first value that is not null, from a preferred record if one has it."""
    count = len(values)
    if values.null_count() == count:
        return values.head(len(heads))
    if preferred.all() and not values.has_nulls():
        return values.gather(heads)
    rank = np.arange(count) + count * (~preferred + 2 * values.is_null().to_numpy())
    return values.gather(np.minimum.reduceat(rank, heads) % count)


def _records_to_count(connections: Connections) -> Flags:
    """Which records to count: for each side of a row, those of the observer that saw most."""
    heads, row, observer = connections.row_heads, connections.row, connections.observer
    counted = ~_any(observer != observer[heads][row], heads)[row]
    if counted.all():
        return np.asarray(counted)
    disputed = np.flatnonzero(~counted)
    side = (row * 2 + connections.forward)[disputed]
    order = np.lexsort((observer[disputed], side))
    disputed, side = disputed[order], side[order]
    new_view = changes(side) | changes(observer[disputed])
    views = np.flatnonzero(new_view)
    rate = connections.column("sampling_rate") if "sampling_rate" in connections.records else 0
    # Packets that were seen, not estimated: the finer sampling wins.
    seen = (connections.column("src_packets") / np.maximum(rate, 1))[disputed]
    ranking = np.lexsort((-np.add.reduceat(seen, views), side[views]))
    is_best = np.empty(len(views), bool)
    is_best[ranking] = changes(side[views][ranking])
    counted[disputed] = is_best[np.cumsum(new_view) - 1]
    return np.asarray(counted)


@dataclass
class _Side:
    """One end of each connection."""

    port: NDArray[Any]
    flags: NDArray[Any]
    first_sent: Numbers
    claims: Flags  # A record says that it opened the connection.
    replies: Flags  # It sent ICMP replies and no request.

    @classmethod
    def of(cls, connections: Connections, sent: Flags, reply: Flags) -> "_Side":
        heads, opened = connections.connection_heads, connections.records["opened"]
        says = (opened == pl.Series(sent)).fill_null(False).to_numpy()
        times = np.where(sent & connections.spoke, connections.start, _NEVER)
        ports = (connections.column(name)[heads] for name in ("src_port", "dst_port"))
        return cls(
            port=np.where(sent[heads], *ports).astype(np.int32),
            flags=np.bitwise_or.reduceat(connections.flags * sent, heads),
            first_sent=np.minimum.reduceat(times, heads),
            claims=_any(says, heads),
            replies=_any(reply & sent, heads) & ~_any(~reply & sent, heads),
        )

    def signs(self, other: "_Side", one_clock: Flags) -> tuple[list[Any], list[Any]]:
        """Conclusive evidence, then hints, that this side is the originator, strongest first."""
        spoke, answered = self.first_sent < _NEVER, other.first_sent < _NEVER
        # Clocks may be coarse or guessed, and only FTP calls from a low port to a high one.
        is_plausible = (self.port >= _PORT_CLASSES[0]) | (self.port == _FTP_DATA)
        is_plausible |= other.port < _PORT_CLASSES[1]
        earlier = (self.first_sent < other.first_sent) & one_clock & is_plausible
        only_reset = other.flags | _ACK == _RST | _ACK
        proofs = [
            self.claims,
            other.replies,
            self.flags & (_SYN | _ACK) == _SYN,
            (self.flags & other.flags & _SYN != 0) & earlier,
            (other.flags == _SYN | _ACK) & (self.flags & _SYN == 0),
        ]
        is_higher = [(self.port >= edge) & (other.port < edge) for edge in _PORT_CLASSES]
        hints = [
            only_reset & spoke & _IS_PROBE[self.flags],
            (other.port < _PORT_CLASSES[0]) & (other.port > 0),
            only_reset,
            spoke & answered & (is_higher[0] | is_higher[1]),
        ]
        return proofs, hints


def _orient(connections: Connections) -> tuple[Flags, Flags]:
    """Whether the forward side opened each connection, and whether that is more than a guess."""
    reply = connections.records.select(is_icmp_reply()).to_series().to_numpy()
    one, other = (_Side.of(connections, connections.forward == way, reply) for way in (True, False))
    heads, sensor = connections.connection_heads, connections.records["sensor"]
    sensors = sensor.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    one_clock = ~_any(sensors != sensors[heads][connections.connection], heads)
    proofs, hints = one.signs(other, one_clock)
    counter_proofs, counter_hints = other.signs(one, one_clock)
    proven = _first_difference(proofs, counter_proofs)
    both_spoke = np.maximum(one.first_sent, other.first_sent) < _NEVER
    peers = _peers(connections, both_spoke & (one.port == other.port) & (one.port > 0))
    guessed = _first_difference(
        [*hints, peers[1], other.first_sent, one.port],
        [*counter_hints, peers[0], one.first_sent, other.port],
    )
    return np.where(proven, proven, guessed) >= 0, proven != 0


def _first_difference(ours: list[Any], theirs: list[Any]) -> NDArray[np.int8]:
    """1 where the first pair that differs is in our favour, -1 where in theirs, else 0."""
    verdict = np.zeros(len(ours[0]), np.int8)
    for one, other in zip(ours, theirs, strict=True):
        verdict += (verdict == 0) * ((one > other).view(np.int8) - (one < other).view(np.int8))
    return verdict


def _peers(connections: Connections, among: Flags) -> NDArray[np.uint32]:
    """For each side of some connections: how many hosts it talks to in them, on its port."""
    heads, chosen = connections.connection_heads, np.flatnonzero(among)
    ends = connections.records[heads[chosen]].select(
        port="src_port",
        host=pl.when("forward").then("src_ip").otherwise("dst_ip"),
        peer=pl.when("forward").then("dst_ip").otherwise("src_ip"),
    )
    both = pl.concat([ends, ends.select("port", host="peer", peer="host")])
    counts = both.select(pl.col("peer").n_unique().over("port", "host")).to_series()
    peers = np.zeros((2, len(heads)), np.uint32)
    peers[:, chosen] = counts.to_numpy().reshape(2, -1)
    return peers


def _with_state(flows: pl.DataFrame) -> pl.DataFrame:
    """Add the state, the total of packets and the reason for the end."""
    answered = pl.col("answered")
    sent, returned = pl.col("src_flags"), pl.col("dst_flags")
    # Some routers fill the field with zeros. Only a bare header can truly have no flags.
    size = pl.col("src_bytes") / pl.col("src_packets")
    bare_header = derived.ip_header() + 20
    flagless = sent.is_null() | (((sent | returned) == 0) & (size > bare_header)).fill_null(False)
    half_known = flagless | (answered & (returned == 0))
    only_resets = pl.col("dst_bytes") == pl.col("dst_packets") * bare_header
    spoke = (pl.col("src_packets") > 0).fill_null(True)
    # A firewall's or translator's log of sessions does not say whether they were answered.
    uncounted = ~answered & pl.col("src_packets").is_null() & sent.is_null()
    only_asked = (size <= derived.MAX_SYN_BYTES).fill_null(pl.col("src_packets") == 1)
    of_tcp = (
        pl.when(~half_known)
        .then(derived.state_from_flags())
        .when(only_asked & ~answered)
        .then(derived.state("S0"))
        .when(only_asked & only_resets)
        .then(derived.state("REJ"))
    )
    has_state = ~uncounted | derived.protocol_is("icmp", "icmp6")
    # A client that completed its handshake was answered, on a path that nobody exported.
    unseen = uncounted | (~answered & (sent & (_SYN | _ACK) == _SYN | _ACK)).fill_null(False)
    closed = ((sent | returned) & (_FIN | _RST)) != 0
    return (
        flows.lazy()
        .with_columns(
            pl.when(~flagless).then(sent),
            pl.when(~half_known & ~unseen).then(returned),
            pl.when(~unseen).then(pl.col("dst_packets", "dst_bytes")),
            packets=derived.total_packets(),
            state=pl.when(has_state).then(derived.zeek_state(of_tcp, spoke, answered)),
            end_reason=pl.when("cut")
            .then(pl.lit("active", END_REASON))
            .when(closed)
            .then(pl.lit("closed", END_REASON))
            .otherwise(pl.lit("idle", END_REASON)),
        )
        .collect()
    )
