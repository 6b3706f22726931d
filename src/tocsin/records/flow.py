"""The Flow record: one row for one connection. What a source cannot know is null, never 0."""

from enum import IntFlag

import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.records.schema import Column, Record

TIME = pl.Datetime("us", "UTC")

_PROTOCOL_NAMES = {
    1: "icmp", 2: "igmp", 4: "ipip", 6: "tcp", 17: "udp", 41: "ipv6", 46: "rsvp", 47: "gre",
    50: "esp", 51: "ah", 58: "icmp6", 88: "eigrp", 89: "ospf", 103: "pim", 112: "vrrp",
    115: "l2tp", 132: "sctp", 136: "udplite",
}  # fmt: skip
# The position of an IP protocol is its number. "other" is for what a source does not name.
PROTOCOLS = (*(_PROTOCOL_NAMES.get(n, f"ip-{n}") for n in range(256)), "arp", "other")
STATES = (
    "S0", "S1", "SF", "REJ", "S2", "S3", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SH", "SHR", "OTH",
)  # fmt: skip
END_REASONS = ("closed", "idle", "active", "evicted", "end_of_input", "open")

PROTOCOL = pl.Enum(PROTOCOLS)
STATE = pl.Enum(STATES)
END_REASON = pl.Enum(END_REASONS)


class TcpFlag(IntFlag):
    FIN = 0x01
    SYN = 0x02
    RST = 0x04
    PSH = 0x08
    ACK = 0x10
    URG = 0x20


FLOW = Record(
    Column("start", TIME, "Time of the first packet, UTC."),
    Column("duration", pl.Float64(), "Seconds from the first packet to the last."),
    Column("src_ip", ADDRESS, "The side that opened the connection."),
    Column("src_port", pl.UInt16(), "Its port. Null for protocols without ports."),
    Column("dst_ip", ADDRESS, "The side that was called."),
    Column("dst_port", pl.UInt16(), "Its port. Null for protocols without ports."),
    Column("protocol", PROTOCOL, "`tcp`, `udp`, `icmp`, `icmp6`, ..., or `ip-N` for number N."),
    Column("service", pl.Categorical(), "Application protocol, in Zeek's words: `dns`, `ssl`, ..."),
    Column("state", STATE, "Zeek's connection state: `S0`, `SF`, `REJ`, ..."),
    Column("packets", pl.Int64(), "Packets of both sides. Known even where the split is not."),
    Column("src_packets", pl.Int64(), "Packets sent by the source."),
    Column("dst_packets", pl.Int64(), "Packets sent by the destination."),
    Column("src_bytes", pl.Int64(), "IP bytes sent by the source, headers included."),
    Column("dst_bytes", pl.Int64(), "IP bytes sent by the destination, headers included."),
    Column("src_payload", pl.Int64(), "Bytes above the transport header, sent by the source."),
    Column("dst_payload", pl.Int64(), "Bytes above the transport header, sent by the destination."),
    Column("src_flags", pl.UInt8(), "All TCP flags that the source sent, as in the header."),
    Column("dst_flags", pl.UInt8(), "All TCP flags that the destination sent."),
    Column("icmp_type", pl.UInt8(), "ICMP type of the source's first message."),
    Column("icmp_code", pl.UInt8(), "ICMP code of the source's first message."),
    Column("echo_data", pl.Int64(), "Bytes in the source's pings whose content kept changing."),
    Column("size_min", pl.UInt32(), "Smallest packet, in IP bytes."),
    Column("size_max", pl.UInt32(), "Largest packet, in IP bytes."),
    Column("size_std", pl.Float32(), "Standard deviation of packet sizes, in bytes."),
    Column("gap_max", pl.Float32(), "Longest silence between packets, in seconds."),
    Column("gap_std", pl.Float32(), "Standard deviation of the gaps between packets, in seconds."),
    Column("payload_1", pl.Int16(), "Size of the first payload. Negative if the destination's."),
    *(
        Column(f"payload_{n}", pl.Int16(), "Size of the next that is no retransmission.")
        for n in range(2, 7)
    ),
    Column("src_entropy", pl.Float32(), "How random the source's first 64 bytes are, from 0 to 1."),
    Column("dst_entropy", pl.Float32(), "Likewise the destination's."),
    Column("src_printable", pl.Float32(), "Share of the source's first 64 bytes that are text."),
    Column("dst_printable", pl.Float32(), "Likewise the destination's."),
    Column("service_seen", pl.Boolean(), "Whether the content, not the port, showed `service`."),
    Column("bursts", pl.UInt32(), "Times that payload began to flow after 0.5 s without any."),
    Column("burst_period", pl.Float32(), "Mean gap between the starts of bursts, in seconds."),
    Column("burst_jitter", pl.Float32(), "Standard deviation of those gaps over their mean."),
    Column("server_name", pl.String(), "Name from the TLS hello, HTTP host or first DNS query."),
    Column("community_id", pl.String(), "Community ID, version 1, seed 0."),
    Column("sensor", pl.Categorical(), "The exporter, interface or sensor that saw the flow."),
    Column("sampling_rate", pl.UInt32(), "One packet in this many was seen. Counts are scaled."),
    Column("time_resolution", pl.Float32(), "Seconds to which `start` is known, if to a window."),
    Column("direction_known", pl.Boolean(), "False where the opener was guessed from ports."),
    Column("end_reason", END_REASON, "Why the row ends: " + ", ".join(END_REASONS) + "."),
    Column("src_local", pl.Boolean(), "Whether the sensor counts the source as at home."),
    Column("dst_local", pl.Boolean(), "Whether the sensor counts the destination as at home."),
    Column("label", pl.Categorical(), "The label in the input. Detection never reads it."),
)

# When a flow ended. One of unknown duration is taken to have ended at once.
end = pl.col("start") + pl.duration(microseconds=pl.col("duration").fill_null(0) * 1e6)
