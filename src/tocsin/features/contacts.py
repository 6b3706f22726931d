"""The summary that most detectors share: who called whom, on which port, in which minute."""

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM, UNION, Merge
from tocsin.features.outcomes import (
    is_icmp,
    is_one_way,
    is_tcp,
    outcomes_of,
    sent_flag,
    spoke,
    with_outcomes,
)
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW, TcpFlag, end

CHANNEL = ("src_ip", "dst_ip", "protocol", "port")
SIZE_STEPS = 16  # For each doubling of a flow's size.
_BULKY_SIZE = 14 * SIZE_STEPS  # 16 kB. No handshake and login come to more.
_LINGERING_SECONDS, _LINGERING_BYTES = 20, 4_000
# Bytes that are no real answer. A slow reader with the smallest window that Linux has gets 1,152.
_REFUSAL, _TLS_GREETING, _TLS_PORTS = 1_200, 8_000, (443, 8443)
_LOGIN_SERVICES = ("ssh", "ftp", "telnet", "rdp", "rfb", "pop3", "imap")
_MAX_PROBE_PACKETS = 30
_BITS = pl.Series([1 << bit for bit in range(60)], dtype=pl.UInt64)
_RETRIED, _DOUBTFUL = 1 << 14, 1 << 15  # The last bits of `outcome`.

is_doubtful = pl.col("outcome") >= _DOUBTFUL
is_retried = pl.col("outcome") & _RETRIED > 0  # TCP that failed, and whose SYN was sent again.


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
    flows = outcomes_of(batch)
    if batch.arp.height:
        flows = flows.vstack(with_outcomes(_arp_as_flows(batch.arp)))
    return as_contacts(flows)


def as_contacts(flows: pl.DataFrame) -> pl.LazyFrame:
    """A row of the summary for each of the flows, which come `with_outcomes`."""
    dialogue, start = pl.col("dialogue"), pl.col("start")
    src_bytes, dst_bytes = (pl.col(name).fill_null(0) for name in ("src_bytes", "dst_bytes"))
    size = ((src_bytes + dst_bytes + 1).log(2) * SIZE_STEPS).cast(pl.Int64) * dialogue
    midstream = pl.col("midstream")
    # A port that opens and is dropped at once was probed too; an old connection's tail was not.
    # Where only replies are seen, a reset is all that shows of a probe.
    was_reset = pl.col("unsolicited") & sent_flag("dst", TcpFlag.RST)
    dropped = pl.col("empty") & (~midstream | was_reset)
    no_answer = (
        pl.when(pl.col("dst_port").is_in(_TLS_PORTS)).then(_TLS_GREETING).otherwise(_REFUSAL)
    )
    counts = {
        "failed": pl.col("failed"),
        "refused": pl.col("refused"),
        "empty": pl.col("empty"),
        "dialogues": dialogue,
        "logins": dialogue & pl.col("service").is_in(_LOGIN_SERVICES),
        "unsolicited": pl.col("unsolicited"),
        "midstream": midstream,
        "probes": (pl.col("failed") | dropped) & (pl.col("src_count") <= _MAX_PROBE_PACKETS),
        "no_exchange": pl.col("hollow") | is_icmp | is_one_way,
        # Held open for long with hardly anything said, and no answer given.
        "lingering": is_tcp
        & ~(pl.col("failed") | midstream)
        & spoke("dst")
        & (pl.col("duration") >= _LINGERING_SECONDS)
        & (pl.coalesce("dst_payload", dst_bytes - 52 * pl.col("dst_count")) < no_answer)
        & (pl.coalesce("src_payload", src_bytes - 52 * pl.col("src_count")) < _LINGERING_BYTES),
    }
    counts = {name: value.fill_null(False).cast(pl.UInt32) for name, value in counts.items()}
    traits = [*counts.values(), (size > _BULKY_SIZE).cast(pl.UInt32)]
    outcome = pl.sum_horizontal(
        *(it * 2**bit for bit, it in enumerate(traits)),
        (is_tcp & pl.col("failed") & ~midstream & (pl.col("src_count") > 1)) * _RETRIED,
        pl.col("doubtful") * _DOUBTFUL,
    )
    return flows.lazy().select(
        "src_ip",
        "dst_ip",
        "protocol",
        port=pl.coalesce("dst_port", pl.col("icmp_type").cast(pl.UInt16)),
        name=contact_name(),
        minute=minute_of(start),
        flows=pl.lit(1, pl.UInt32),
        first=start,
        last=end,
        seconds=pl.lit(_BITS).gather(start.dt.epoch("s") % 60),
        **counts,
        outcome=outcome.cast(pl.UInt16),
        probe_flags=pl.when("empty").then("src_flags"),
        src_packets="src_count",
        dst_packets="dst_count",
        src_bytes=src_bytes,
        dst_bytes=dst_bytes,
        echo_data=pl.col("echo_data").fill_null(0),
        size_sum=size,
        size_squares=size * size,
    )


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
    return pl.col("size_sum") > _BULKY_SIZE * pl.col("dialogues").cast(pl.Int64)


def typical_size() -> pl.Expr:
    """The geometric mean of the dialogues' sizes, in bytes."""
    return 2 ** (pl.col("size_sum") / pl.col("dialogues") / SIZE_STEPS)


def size_spread() -> pl.Expr:
    """The standard deviation of the dialogues' sizes, in doublings."""
    mean = pl.col("size_sum") / pl.col("dialogues")
    variance = pl.col("size_squares") / pl.col("dialogues") - mean**2
    return variance.clip(0).sqrt() / SIZE_STEPS
