"""The summary that most detectors share: who called whom, on which port, in which minute."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.contact_traits import BULKY_SIZE, SIZE_STEPS, ContactValues, Trait
from tocsin.features.flow_arrays import Outcome
from tocsin.features.merging import MAX, MIN, SUM, UNION, Merge
from tocsin.features.outcomes import (
    OTHER_PROTOCOL,
    ClassifiedFlows,
    classified,
    classify_flows,
    is_tcp,
)
from tocsin.features.summary import Summary
from tocsin.records.batch import Batch
from tocsin.records.events.arp import ARP
from tocsin.records.flow import FLOW, TIME

CHANNEL = ("src_ip", "dst_ip", "protocol", "port")
_LOGIN_SERVICES = ("ssh", "ftp", "telnet", "rdp", "rfb", "pop3", "imap")
_COUNTED = {
    "failed": Trait.FAILED,
    "refused": Trait.REFUSED,
    "empty": Trait.EMPTY,
    "dialogues": Trait.DIALOGUE,
    "logins": Trait.LOGIN,
    "unsolicited": Trait.UNSOLICITED,
    "midstream": Trait.MIDSTREAM,
    "probes": Trait.PROBE,
    "no_exchange": Trait.NO_EXCHANGE,
    "lingering": Trait.LINGERING,
}

is_doubtful = pl.col("outcome") >= int(Trait.DOUBTFUL)
is_retried = pl.col("outcome") & int(Trait.RETRIED) > 0


def contact_name() -> pl.Expr:
    """Of flows: the name of the server. Other datagrams than QUIC's name what they ask about."""
    return pl.when(is_tcp | (pl.col("dst_port") == 443)).then("server_name")


def _arp_as_flows(arp: pl.DataFrame) -> pl.DataFrame:
    """On its own link a sweep shows only as ARP, so a request is a call and a reply its answer."""
    is_reply = pl.col("is_reply")
    return FLOW.conform(
        arp.filter(pl.col("sender_ip") != pl.col("target_ip")).select(
            start="time",
            src_ip=pl.when(is_reply).then("target_ip").otherwise("sender_ip"),
            dst_ip=pl.when(is_reply).then("sender_ip").otherwise("target_ip"),
            protocol=pl.lit("arp"),
            src_packets=1,
            dst_packets=is_reply,
        )
    )


def _rows(batch: Batch) -> pl.LazyFrame:
    rows = as_contacts(classified(batch))
    if batch.count(ARP):
        rows = rows.vstack(as_contacts(classify_flows(_arp_as_flows(batch.arp))))
    return rows.lazy()


def as_contacts(flows: ClassifiedFlows) -> pl.DataFrame:
    """A row of the summary for each flow."""
    frame, arrays, values = flows.frame, flows.arrays, _contact_values(flows)
    keys = frame.select(
        "src_ip",
        "dst_ip",
        pl.col("protocol").fill_null(OTHER_PROTOCOL),
        port=pl.coalesce("dst_port", pl.col("icmp_type").cast(pl.UInt16)),
        name=contact_name() if frame["server_name"].count() else "server_name",
    )
    columns = {
        "minute": values.minute,
        "flows": np.ones(frame.height, np.uint32),
        "first": frame["start"],
        "last": pl.Series(flows.ends).cast(TIME),
        "seconds": values.seconds,
        **{name: (values.traits & int(it) != 0).astype(np.uint32) for name, it in _COUNTED.items()},
        "outcome": values.traits,
        "probe_flags": frame["src_flags"].set(pl.Series(~flows.are(Outcome.EMPTY)), None),
        "src_packets": flows.outcomes.src_count,
        "dst_packets": flows.outcomes.dst_count,
        "src_bytes": _or_zero(frame["src_bytes"], arrays.src.bytes),
        "dst_bytes": _or_zero(frame["dst_bytes"], arrays.dst.bytes),
        "echo_data": _or_zero(frame["echo_data"], arrays.echo_data),
        "size_sum": values.size,
        "size_squares": values.size**2,
    }
    return keys.hstack([pl.Series(name, column) for name, column in columns.items()])


def _or_zero(column: pl.Series, array: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.maximum(array, 0) if column.has_nulls() else array


def _contact_values(flows: ClassifiedFlows) -> ContactValues:
    height, service = flows.frame.height, flows.frame["service"]
    values = ContactValues(
        traits=np.empty(height, np.uint16),
        minute=np.empty(height, np.int32),
        seconds=np.empty(height, np.uint64),
        size=np.empty(height, np.int64),
    )
    if height:
        from tocsin.features.contact_kernels import measure  # Numba is slow to load.

        is_login = np.zeros(height, np.bool_)
        if service.count():
            is_login = service.is_in(_LOGIN_SERVICES, nulls_equal=True).to_numpy(writable=True)
        measure(flows.arrays, flows.outcomes, is_login, values)
    return values


CONTACTS = Summary(
    "contacts",
    _rows,
    # For ICMP, `port` holds the type. `outcome` keeps flows of different states, and bulky ones,
    # in rows apart, so that a filter such as `failed > 0` picks the same before and after a merge.
    keys=(*CHANNEL, "name", "minute", "outcome"),
    values={
        "first": MIN,
        "last": MAX,
        "seconds": UNION,  # Bit n is set if a flow started in second n of the minute.
        "probe_flags": UNION,  # The TCP flags of the flows that carried no data.
        **dict.fromkeys(("flows", "failed", "refused", "empty", "dialogues", "unsolicited"), SUM),
        **dict.fromkeys(
            ("logins", "midstream", "probes", "no_exchange", "lingering", "echo_data"), SUM
        ),
        **dict.fromkeys(("src_packets", "dst_packets", "src_bytes", "dst_bytes"), SUM),
        # Of the logarithms of the dialogues' sizes, which give their spread.
        **dict.fromkeys(("size_sum", "size_squares"), SUM),
    },
    shard_by="src_ip",
)


def merges(*names: str) -> dict[str, Merge]:
    """How the named values of contacts merge, for a coarser key."""
    return {name: CONTACTS.values[name] for name in names}


def totals(*names: str) -> list[pl.Expr]:
    """Their `merges` as aggregations."""
    return [how(pl.col(name)) for name, how in merges(*names).items()]


def of_hosts(rows: pl.LazyFrame, hosts: pl.Series) -> pl.LazyFrame:
    """The rows whose `src_ip` is one of the hosts."""
    return rows.filter(pl.col("src_ip").is_in(hosts.implode())) if len(hosts) else rows.clear()


def is_bulky() -> pl.Expr:
    """For a row of contacts, whether its dialogues are too large to be mere logins."""
    return pl.col("size_sum") > BULKY_SIZE * pl.col("dialogues").cast(pl.Int64)


def typical_size() -> pl.Expr:
    """The geometric mean of the dialogues' sizes, in bytes."""
    return 2 ** (pl.col("size_sum") / pl.col("dialogues") / SIZE_STEPS)


def size_spread() -> pl.Expr:
    """The standard deviation of the dialogues' sizes, in doublings."""
    mean = pl.col("size_sum") / pl.col("dialogues")
    variance = pl.col("size_squares") / pl.col("dialogues") - mean**2
    return variance.clip(0).sqrt() / SIZE_STEPS
