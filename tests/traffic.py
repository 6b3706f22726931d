"""Small tables of traffic, built a row at a time."""

from datetime import UTC, datetime, timedelta

import polars as pl

from tocsin.detectors.behaviours import behaviours
from tocsin.records.address import to_number
from tocsin.records.batch import Batch, resize_batches
from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import FLOW
from tocsin.runtime.pipeline import Pipeline
from tocsin.triage.settings import Settings

START = datetime(2024, 5, 6, 8, tzinfo=UTC)
CLIENT, SERVER, RESOLVER, OUTSIDE = "10.0.0.23", "10.0.0.5", "10.0.0.53", "203.0.113.9"
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16


def flow(second, src, dst, port, sent, received, packets, **columns):
    return {
        "start": START + timedelta(seconds=second),
        "duration": 0.1,
        "src_ip": to_number(src),
        "src_port": 40_000,
        "dst_ip": to_number(dst),
        "dst_port": port,
        "protocol": "tcp",
        "packets": sum(packets),
        "src_packets": packets[0],
        "dst_packets": packets[1],
        "src_bytes": sent,
        "dst_bytes": received,
    } | columns


def talk(second, src, dst, port, sent=1_500, received=4_000, **columns):
    flags = SYN | ACK | PSH | FIN
    usual = {"state": "SF", "src_flags": flags, "dst_flags": flags}
    packets = (6 + sent // 1_400, 6 + received // 1_400)
    return flow(second, src, dst, port, sent, received, packets, **usual | columns)


def probe(second, src, dst, port, flags=SYN, refused=False, **columns):
    state = "OTH" if flags != SYN else "REJ" if refused else "S0"
    usual = {"state": state, "src_flags": flags, "dst_flags": RST * refused}
    return flow(second, src, dst, port, 44, 40 * refused, (1, int(refused)), **usual | columns)


def datagrams(second, src, dst, port, sent=1, received=0, size=80, **columns):
    usual = {"protocol": "udp", "state": "SF" if sent and received else "S0" if sent else "SHR"}
    packets = (sent, received)
    return flow(second, src, dst, port, sent * size, received * size, packets, **usual | columns)


def pings(second, src, dst, sent=1, received=0, size=84, **columns):
    icmp = {"protocol": "icmp", "state": "OTH", "icmp_type": 8, "src_port": None}
    return datagrams(second, src, dst, None, sent, received, size, **icmp | columns)


def query(second, name, src=CLIENT, dst=RESOLVER, query_type=1, response_code=0, dst_port=53):
    return {
        "time": START + timedelta(seconds=second),
        "src_ip": to_number(src),
        "dst_ip": to_number(dst),
        "dst_port": dst_port,
        "name": name,
        "query_type": query_type,
        "response_code": response_code,
    }


def arp(second, card, sender, target, is_reply=False):
    return {
        "time": START + timedelta(seconds=second),
        "is_reply": is_reply,
        "sender_ip": to_number(sender),
        "sender_mac": card,
        "target_ip": to_number(target),
    }


def named(address, name):
    return {"time": START, "address": to_number(address), "name": name, "origin": "dns"}


def batch(flows=(), queries=(), arps=(), names=(), events=()):
    """`events` maps other types to their rows."""
    rows = {DNS: queries, ARP: arps, HOST_NAME: names, **dict(events)}
    frames = {type: pl.DataFrame(list(rows[type]), schema=type.schema) for type in rows}
    return Batch(pl.DataFrame(list(flows), schema=FLOW.schema), frames)


def detect(flows=(), queries=(), arps=(), names=(), events=(), batch_rows=1 << 20, **settings):
    """Run the behaviour detectors."""
    chosen = Settings(**settings)
    pipeline = Pipeline(behaviours(chosen.intel), chosen)
    return pipeline.run(resize_batches([batch(flows, queries, arps, names, events)], batch_rows))


def told(detection):
    """Each incident's kind, severity and first source."""
    return [(it.kind, it.severity, *it.sources[:1]) for it in detection]


def hosts(count, prefix="198.51"):
    """Addresses, each in a /24 of its own while there are few."""
    return [f"{prefix}.{n % 250}.{1 + n // 250}" for n in range(count)]


def port_scan(src=CLIENT, dst=SERVER, ports=200, at=0, gap=0.01, **columns):
    return [probe(at + gap * port, src, dst, port, **columns) for port in range(1, ports + 1)]


def guessing(src=CLIENT, dst=SERVER, port=22, count=60, at=0, **columns):
    return [talk(at + 2 * n, src, dst, port, 2_000 + n, 2_500, **columns) for n in range(count)]


def calls(src=CLIENT, dst=OUTSIDE, port=4444, count=60, period=60, make=talk, **columns):
    return [make(period * n, src, dst, port, **columns) for n in range(count)]
