"""The `dns` event."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column

QUERY_TYPES = {
    "A": 1, "NS": 2, "CNAME": 5, "SOA": 6, "NULL": 10, "PTR": 12, "HINFO": 13, "MX": 15, "TXT": 16,
    "KEY": 25, "AAAA": 28, "SRV": 33, "NAPTR": 35, "DS": 43, "SSHFP": 44, "RRSIG": 46, "NSEC": 47,
    "DNSKEY": 48, "TLSA": 52, "SVCB": 64, "HTTPS": 65, "SPF": 99, "TKEY": 249, "TSIG": 250,
    "IXFR": 251, "AXFR": 252, "ANY": 255, "URI": 256, "CAA": 257,
}  # fmt: skip
RESPONSE_CODES = {
    "NOERROR": 0, "FORMERR": 1, "SERVFAIL": 2, "NXDOMAIN": 3, "NOTIMP": 4, "REFUSED": 5,
    "YXDOMAIN": 6, "YXRRSET": 7, "NXRRSET": 8, "NOTAUTH": 9, "NOTZONE": 10,
}  # fmt: skip

DNS = EventType(
    "dns",
    "A query and its response, in DNS, mDNS, LLMNR or NetBIOS.",
    Column("name", pl.String(), "The name asked for, in lower case, without a final dot."),
    Column("query_type", pl.UInt16(), "`A`, `TXT`, ..., or its number.", "type", QUERY_TYPES),
    Column(
        "response_code",
        pl.UInt16(),
        "`NOERROR`, `NXDOMAIN`, ... Null if no response was seen.",
        "rcode",
        RESPONSE_CODES,
    ),
    Column("answers", pl.String(), "The answers' data, joined by commas. Empty if it had none."),
    Column("answer_bytes", pl.Int64(), "Size of that data."),
    noun="DNS queries",
    identity=("src_ip", "dst_ip", "name", "query_type"),
    tolerance=1,
    duplicates_as="repeated_query",
)
