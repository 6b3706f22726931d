"""The same made-up connections, written as each tool would log them."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.records.flow import FLOW
from tocsin.sources.readers import unsw

c = pl.col
_PIECE = 250_000
_IS_TCP = c("protocol") == "tcp"
_END = c("start") + pl.duration(microseconds=(c("duration") * 1e6).round().cast(pl.Int64))
_EPOCH = c("start").dt.epoch("us") / 1e6
_NUMBER = pl.when(_IS_TCP).then(6).otherwise(17)


def connections(count: int, first: int = 0) -> pl.DataFrame:
    """Web sessions, unanswered SYNs and DNS look-ups, 50 a second from 14 March 2024."""
    random = np.random.default_rng(first)
    index, host, server = c("index"), c("host"), c("server")
    web, probe = c("kind") == 0, c("kind") == 1
    drawn = pl.DataFrame(
        {
            "index": np.arange(first, first + count),
            "kind": random.choice(3, count, p=(0.5, 0.2, 0.3)),
            "host": random.integers(0, 2000, count),
            "server": random.integers(0, 50_000, count),
            "size": random.integers(5, 200, count),
        }
    )
    return drawn.select(
        "index",
        start=(1_710_400_000_000_000 + index * 20_001).cast(pl.Datetime("us", "UTC")),
        duration=pl.when(probe).then(0.0).otherwise((c("size") / 100).round(2)),
        src_ip=pl.format("10.1.{}.{}", host // 250, host % 250 + 1),
        src_port=32_768 + index % 28_000,
        dst_ip=pl.format("198.18.{}.{}", server // 250, server % 250 + 1),
        dst_port=pl.when(web).then(443).when(probe).then(23).otherwise(53),
        protocol=pl.when(web | probe).then(pl.lit("tcp")).otherwise(pl.lit("udp")),
        state=pl.when(probe).then(pl.lit("S0")).otherwise(pl.lit("SF")),
        src_packets=pl.when(web).then("size").otherwise(1),
        dst_packets=pl.when(web).then(c("size") + 2).when(probe).then(0).otherwise(1),
        src_bytes=pl.when(web).then(c("size") * 90).otherwise(60),
        dst_bytes=pl.when(web).then(c("size") * 900).when(probe).then(0).otherwise(120),
        src_flags=pl.when(web).then(27).when(probe).then(2),
        dst_flags=pl.when(web).then(27).when(probe).then(0),
    )


def _by_kind(web: object, probe: object, dns: object) -> pl.Expr:
    port = c("dst_port")
    return (
        pl.when(port == 443)
        .then(pl.lit(web))
        .when(port == 23)
        .then(pl.lit(probe))
        .otherwise(pl.lit(dns))
    )


def _payload(side: str) -> pl.Expr:
    return c(f"{side}_bytes") - c(f"{side}_packets") * _by_kind(40, 60, 28)


def _framed(side: str) -> pl.Expr:
    return c(f"{side}_bytes") + 14 * c(f"{side}_packets")


def _one_way(flows: pl.DataFrame) -> pl.DataFrame:
    parts = ("ip", "port", "packets", "bytes", "flags")
    swap = {
        f"{a}_{part}": f"{b}_{part}" for a, b in (("src", "dst"), ("dst", "src")) for part in parts
    }
    replies = flows.filter(c("dst_packets") > 0).rename(swap).select(flows.columns)
    return pl.concat([flows, replies], how="vertical_relaxed").sort("index", maintain_order=True)


def _letters() -> pl.Expr:
    return c("src_flags").replace_strict({27: "...AP.SF", 2: "......S."}, default="........")


def _zeek(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.select(
        _EPOCH.alias("ts"),
        pl.format("C{}", c("index").hash()).alias("uid"),
        c("src_ip").alias("id.orig_h"),
        c("src_port").alias("id.orig_p"),
        c("dst_ip").alias("id.resp_h"),
        c("dst_port").alias("id.resp_p"),
        proto="protocol",
        service=_by_kind("ssl", None, "dns"),
        duration="duration",
        orig_bytes=_payload("src"),
        resp_bytes=_payload("dst"),
        conn_state="state",
        local_orig=pl.lit("T"),
        local_resp=pl.lit("F"),
        missed_bytes=0,
        history=_by_kind("ShADadFf", "S", "Dd"),
        orig_pkts="src_packets",
        orig_ip_bytes="src_bytes",
        resp_pkts="dst_packets",
        resp_ip_bytes="dst_bytes",
        tunnel_parents=None,
    )


def _zeek_json(flows: pl.DataFrame) -> pl.DataFrame:
    return _zeek(flows).with_columns(local_orig=True, local_resp=False).drop("tunnel_parents")


def _zeek_dns(flows: pl.DataFrame) -> pl.DataFrame:
    return _zeek(flows)[:, :7].with_columns(
        trans_id=c("id.orig_p"),
        rtt=0.01,
        query=pl.format("host{}.example.com", c("id.resp_h").hash() % 5000),
        qclass=1,
        qclass_name=pl.lit("C_INTERNET"),
        qtype=1,
        qtype_name=pl.lit("A"),
        rcode=0,
        rcode_name=pl.lit("NOERROR"),
        **dict.fromkeys(("AA", "TC", "RD", "RA"), pl.lit("F")),
        Z=0,
        answers=pl.format("edge.example.net,{}", "id.resp_h"),
        TTLs=pl.lit("60.000000,60.000000"),
        rejected=pl.lit("F"),
    )


def _argus(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.select(
        StartTime=c("start").dt.to_string("%Y/%m/%d %H:%M:%S%.6f"),
        Dur="duration",
        Proto="protocol",
        SrcAddr="src_ip",
        Sport="src_port",
        Dir=_by_kind("   ->", "   ->", "  <->"),
        DstAddr="dst_ip",
        Dport="dst_port",
        State=_by_kind("FSPA_FSPA", "S_", "CON"),
        sTos=0,
        dTos=0,
        TotPkts=c("src_packets") + c("dst_packets"),
        TotBytes=_framed("src") + _framed("dst"),
        SrcBytes=_framed("src"),
        SrcPkts="src_packets",
        Label=pl.lit("flow=Background"),
    )


def _eve(flows: pl.DataFrame) -> pl.DataFrame:
    spelling = "%Y-%m-%dT%H:%M:%S%.6f+0000"
    tcp = pl.struct(
        tcp_flags=_by_kind("1b", "02", None),
        tcp_flags_ts=_by_kind("1b", "02", None),
        tcp_flags_tc=_by_kind("1b", "00", None),
    )
    return flows.select(
        timestamp=_END.dt.to_string(spelling),
        flow_id=c("index").hash() // 2**14,
        event_type=pl.lit("flow"),
        src_ip="src_ip",
        src_port="src_port",
        dest_ip="dst_ip",
        dest_port="dst_port",
        proto=c("protocol").str.to_uppercase(),
        app_proto=_by_kind("tls", "failed", "dns"),
        flow=pl.struct(
            pkts_toserver="src_packets",
            pkts_toclient="dst_packets",
            bytes_toserver=_framed("src"),
            bytes_toclient=_framed("dst"),
            start=c("start").dt.to_string(spelling),
            end=_END.dt.to_string(spelling),
            age=c("duration").cast(pl.Int64),
            state=_by_kind("closed", "new", "established"),
            reason=pl.lit("timeout"),
            alerted=False,
        ),
        tcp=pl.when(_IS_TCP).then(tcp),
    )


def _nfdump_csv(flows: pl.DataFrame) -> pl.DataFrame:
    zeros = "opkt obyt in out sas das smk dmk dtos dir svln dvln cl sl al"
    return _one_way(flows).select(
        ts=c("start").dt.to_string("%Y-%m-%d %H:%M:%S"),
        te=_END.dt.to_string("%Y-%m-%d %H:%M:%S"),
        td="duration",
        sa="src_ip",
        da="dst_ip",
        sp="src_port",
        dp="dst_port",
        pr=c("protocol").str.to_uppercase(),
        flg=_letters(),
        fwd=0,
        stos=0,
        ipkt="src_packets",
        ibyt="src_bytes",
        **dict.fromkeys(zeros.split(), 0),
        **dict.fromkeys(("nh", "nhb"), pl.lit("0.0.0.0")),
        **dict.fromkeys(("ismc", "odmc", "idmc", "osmc"), pl.lit("00:00:00:00:00:00")),
        **{f"mpls{n}": pl.lit("0-0-0") for n in range(1, 11)},
        ra=pl.lit("192.0.2.1"),
        eng=pl.lit("0/0"),
        exid=1,
        tr=pl.lit("1970-01-01 00:00:00.000"),
    )


def _nfdump_json(flows: pl.DataFrame) -> pl.DataFrame:
    zeros = "src_tos input_snmp output_snmp src_mask dst_mask fwd_status direction src_as dst_as"
    return _one_way(flows).select(
        type=pl.lit("FLOW"),
        sampled=0,
        export_sysid=1,
        first=c("start").dt.to_string("%Y-%m-%dT%H:%M:%S%.3f"),
        last=_END.dt.to_string("%Y-%m-%dT%H:%M:%S%.3f"),
        received=pl.lit("1970-01-01T00:00:00.000"),
        in_packets="src_packets",
        in_bytes="src_bytes",
        proto=_NUMBER,
        tcp_flags=_letters(),
        src_port="src_port",
        dst_port="dst_port",
        src4_addr="src_ip",
        dst4_addr="dst_ip",
        **dict.fromkeys(zeros.split(), 0),
        ip4_router=pl.lit("192.0.2.1"),
        label=pl.lit("<none>"),
    )


def _vpc(flows: pl.DataFrame) -> pl.DataFrame:
    return _one_way(flows).select(
        pl.lit(2).alias("version"),
        pl.lit(123456789010).alias("account-id"),
        pl.lit("eni-0123456789abcdef0").alias("interface-id"),
        srcaddr="src_ip",
        dstaddr="dst_ip",
        srcport="src_port",
        dstport="dst_port",
        protocol=_NUMBER,
        packets="src_packets",
        bytes="src_bytes",
        start=c("start").dt.epoch("s"),
        end=_END.dt.epoch("s"),
        action=pl.lit("ACCEPT"),
        **{"log-status": pl.lit("OK")},
    )


def _cicflowmeter(flows: pl.DataFrame) -> pl.DataFrame:
    columns = {
        "Flow ID": pl.concat_str("src_ip", "dst_ip", "src_port", "dst_port", separator="-"),
        "Src IP": c("src_ip"),
        "Src Port": c("src_port"),
        "Dst IP": c("dst_ip"),
        "Dst Port": c("dst_port"),
        "Protocol": _NUMBER,
        "Timestamp": c("start").dt.to_string("%d/%m/%Y %I:%M:%S %p"),
        "Flow Duration": (c("duration") * 1e6).round().cast(pl.Int64),
        "Total Fwd Packet": c("src_packets"),
        "Total Bwd packets": c("dst_packets"),
        "Total Length of Fwd Packet": _payload("src").cast(pl.Float64),
        "Total Length of Bwd Packet": _payload("dst").cast(pl.Float64),
        "Fwd Header Length": c("src_packets") * _by_kind(20, 40, 8),
        "Bwd Header Length": c("dst_packets") * _by_kind(20, 40, 8),
        "SYN Flag Count": _by_kind(2, 1, 0),
        "RST Flag Count": pl.lit(0),
        "ACK Flag Count": _by_kind(9, 0, 0),
        **{f"Statistic {n}": c("duration") * (n % 3) for n in range(66)},
        "Label": pl.lit("BENIGN"),
    }
    return flows.select(**columns)


def _unsw(flows: pl.DataFrame) -> pl.DataFrame:
    columns = dict.fromkeys(unsw.COLUMNS, pl.lit(0)) | {
        "srcip": c("src_ip"),
        "sport": c("src_port"),
        "dstip": c("dst_ip"),
        "dsport": c("dst_port"),
        "proto": c("protocol"),
        "state": _by_kind("FIN", "REQ", "CON"),
        "dur": c("duration"),
        "sbytes": c("src_bytes"),
        "dbytes": c("dst_bytes"),
        "service": _by_kind("ssl", "-", "dns"),
        "Spkts": c("src_packets"),
        "Dpkts": c("dst_packets"),
        "Stime": c("start").dt.epoch("s"),
        "Ltime": _END.dt.epoch("s"),
        "attack_cat": pl.lit(None),
    }
    return flows.select(**columns)


def _own(flows: pl.DataFrame) -> pl.DataFrame:
    flows = flows.with_columns(
        c("start").dt.to_string("%Y-%m-%dT%H:%M:%S%.6fZ"),
        packets=c("src_packets") + c("dst_packets"),
        service=_by_kind("ssl", None, "dns"),
        direction_known=True,
        end_reason=pl.lit("closed"),
    )
    return flows.select(name if name in flows else pl.lit(None).alias(name) for name in FLOW.schema)


@dataclass(frozen=True)
class Sample:
    table: Callable[[pl.DataFrame], pl.DataFrame]
    syntax: str = ","  # A separator, "json" for JSON lines or "array" for indented JSON.
    is_zeek: bool = False

    def text(self, flows: pl.DataFrame, first: bool = True, last: bool = True) -> bytes:
        """A whole file, or one piece of it."""
        table, out = self.table(flows), io.BytesIO()
        if self.syntax in ("json", "array"):
            table.write_ndjson(out)
            return (
                out.getvalue() if self.syntax == "json" else _indented(out.getvalue(), first, last)
            )
        if self.is_zeek and first:
            out.write(b"#separator \\x09\n#set_separator\t,\n#unset_field\t-\n#fields\t")
        blank = "-" if self.is_zeek else ""
        table.write_csv(out, separator=self.syntax, include_header=first, null_value=blank)
        if self.is_zeek and last:
            out.write(b"#close\t2024-03-14-08-00-00\n")
        return out.getvalue()

    def write(self, path: Path, rows: int) -> None:
        trial = connections(1000)
        count = rows * len(trial) // len(self.table(trial))  # One-way logs have two for a flow.
        with path.open("wb") as file:
            for first in range(0, count, _PIECE):
                flows = connections(min(_PIECE, count - first), first)
                file.write(self.text(flows, first == 0, first + _PIECE >= count))

    @property
    def polars_reader(self) -> tuple[str, dict[str, object]]:
        """The function with which Polars alone parses such a file, and its options."""
        if self.syntax in ("json", "array"):
            return "read_ndjson" if self.syntax == "json" else "read_json", {}
        zeek = {"has_header": False, "comment_prefix": "#", "null_values": "-"}
        return "read_csv", {"separator": self.syntax, **(zeek if self.is_zeek else {})}


def _indented(lines: bytes, first: bool, last: bool) -> bytes:
    records = lines.replace(b'{"', b'{\n\t"').replace(b',"', b',\n\t"').replace(b'":', b'" : ')
    records = records.replace(b"}\n", b"\n},\n")
    return b"[\n" * first + (records[:-2] + b"]\n" if last else records)


SAMPLES = {
    "zeek": Sample(_zeek, "\t", is_zeek=True),
    "zeek-json": Sample(_zeek_json, "json"),
    "zeek-csv": Sample(_zeek),
    "argus": Sample(_argus),
    "eve": Sample(_eve, "json"),
    "nfdump-csv": Sample(_nfdump_csv),
    "nfdump-json": Sample(_nfdump_json, "array"),
    "vpc": Sample(_vpc, " "),
    "cicflowmeter": Sample(_cicflowmeter),
    "unsw": Sample(_unsw),
    "own-csv": Sample(_own),
    "own-jsonl": Sample(_own, "json"),
}
ZEEK_DNS = Sample(_zeek_dns, "\t", is_zeek=True)
