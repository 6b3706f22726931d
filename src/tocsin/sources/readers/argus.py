"""Argus's two-way flows, as `ra` prints them. Such files are often called binetflow."""

import polars as pl

from tocsin.records.flow import STATE, STATES, TcpFlag
from tocsin.sources import derived
from tocsin.sources.readers import status_records
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

SIGNATURES = (b"\x83\x10\x00\x20",)  # Of its binary files.
COMMAND = "ra -r FILE -n -u -c , -Z b -s +dur +spkts +sbytes"

# Argus's words for a TCP connection seen from its start, and the steps that `ra -z` shows instead.
_STATE_OF_WORD = {
    "REQ": "S0", "ACC": "S1", "CON": "S1", "EST": "S1", "FIN": "SF", "CLO": "SF", "RST": "REJ",
    "s": "S0", "sS": "S1", "sSE": "S1", "sSEfF": "SF", "sSEfFR": "SF", "sSR": "RSTO", "sR": "REJ",
}  # fmt: skip
_MIN_FRAME_BYTES = 60
_SYN, _SYN_ACK = int(TcpFlag.SYN), int(TcpFlag.SYN | TcpFlag.ACK)


def _flags(word: str) -> int | None:
    """The source's flags in the low byte and the destination's in the next, from "FSA_FSA"."""
    sent, divided, returned = word.partition("_")
    if divided:
        return derived.flags_from_letters(sent) | derived.flags_from_letters(returned) << 8
    return {"REQ": _SYN, "ACC": _SYN | _SYN_ACK << 8}.get(word.upper())


def tcp_state(word: pl.Series, opened: pl.Expr, answered: pl.Expr) -> pl.Expr:
    """Zeek's state from Argus's word for it. A reset whose sender is not evident stays unknown."""

    def translated(meanings: dict[str, str]) -> pl.Series:
        return values.translate(
            word, lambda text: meanings.get(text.strip(), meanings.get(text.strip().upper())), STATE
        )

    from_start = translated(_STATE_OF_WORD)
    each_was_refused = (pl.col("src_packets") == pl.col("dst_packets")) & (
        pl.col("dst_bytes") <= pl.col("dst_packets") * 50  # A bare header, with padding.
    )
    return pl.coalesce(
        translated(dict(zip(STATES, STATES, strict=True))),
        pl.when(~opened)
        .then(derived.state("OTH"))
        .when(from_start.ne_missing("REJ"))
        .then(from_start)
        .when(~answered)
        .then(derived.state("RSTOS0"))
        .when(each_was_refused)
        .then(from_start),
    )


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    is_tcp, flags = derived.protocol_is("tcp"), pl.col("flags")
    spoke, answered = (pl.col(f"{side}_bytes") > 0 for side in derived.SIDES)
    is_guess = values.translate(rows["direction"], lambda arrow: "?" in arrow, pl.Boolean())
    flows = (
        rows.lazy()
        .with_columns(
            derived.protocol_by_family(),
            flags=values.translate(rows["word"], _flags, pl.UInt16()),
            direction_known=~is_guess.fill_null(False),
            packets=pl.coalesce("packets", derived.total_packets()),
            duration=pl.coalesce("duration", derived.seconds_until("end")),
            src_bytes=pl.coalesce("src_bytes", pl.col("bytes") - pl.col("dst_bytes")),
            dst_bytes=pl.coalesce("dst_bytes", (pl.col("bytes") - pl.col("src_bytes")).clip(0)),
        )
        .with_columns(
            derived.real_ports(),
            *_icmp(),
            *map(_packets, derived.SIDES, derived.SIDES[::-1]),
            src_flags=pl.when(is_tcp).then(flags & 0xFF),
            dst_flags=pl.when(is_tcp).then(flags // 0x100),
        )
        .with_columns(map(_ip_bytes, derived.SIDES))
    )
    by_word = tcp_state(rows["word"], pl.col("direction_known"), answered)
    state = derived.zeek_state(pl.coalesce(derived.state_from_flags(), by_word), spoke, answered)
    return Records(derived.oriented(flows).with_columns(state).collect())


def _packets(side: str, other: str) -> pl.Expr:
    """Without a count for either side, the split is known only where it is forced."""
    total, own, others = pl.col("packets"), pl.col(f"{side}_bytes"), pl.col(f"{other}_bytes")
    forced = pl.when(own == 0).then(0).when(others == 0).then(total).when(total == 2).then(1)
    return pl.coalesce(f"{side}_packets", (total - pl.col(f"{other}_packets")).clip(0), forced)


def _ip_bytes(side: str) -> pl.Expr:
    """Argus counts Ethernet headers. If the split is unknown, half the packets are taken off."""
    size = pl.col(f"{side}_bytes")
    likely = pl.min_horizontal(pl.col("packets") // 2, size // _MIN_FRAME_BYTES)
    packets = pl.coalesce(f"{side}_packets", likely)
    return pl.max_horizontal(size - packets * derived.ETHERNET_HEADER, size // 2).alias(
        f"{side}_bytes"
    )


def _icmp() -> list[pl.Expr]:
    """The source's "port" is the type, with the code in the high byte for ICMP over IPv4."""
    port = pl.col("src_port")
    return [
        pl.when(derived.protocol_is("icmp", "icmp6")).then(port & 0xFF).alias("icmp_type"),
        pl.when(derived.protocol_is("icmp")).then(port // 0x100).alias("icmp_code"),
    ]


# Management records, and frames that carry no IP, have no addresses.
_IS_MAC = r"^\s*([0-9a-fA-F]{1,2}:){5}[0-9a-fA-F]{1,2}\s*$"
_UNLESS_IPV4 = pl.when(~pl.col("src_ip").str.contains(".", literal=True))
_IS_TRAFFIC = ~(
    _UNLESS_IPV4.then("src_ip").str.contains(_IS_MAC)
    | _UNLESS_IPV4.then("protocol").str.contains("(?i)man")
)

LACKS_PORTS = ~pl.col("protocol").cast(pl.String).str.contains("(?i)tcp|udp")

LAYOUT = Layout(
    name="Argus",
    fields={
        "start": Field(DATE, "StartTime"),
        "end": Field(DATE, "LastTime"),
        "duration": Field(values.SECONDS, "Dur"),
        "protocol": Field(values.PROTOCOL, "Proto"),
        "src_ip": Field(values.ADDRESS, "SrcAddr"),
        "src_port": Field(values.PORT_OR_NAME, "Sport", unless=LACKS_PORTS),
        "direction": Field(values.TEXT, "Dir"),
        "dst_ip": Field(values.ADDRESS, "DstAddr"),
        "dst_port": Field(values.PORT_OR_NAME, "Dport", unless=LACKS_PORTS),
        "word": Field(values.CODED, "State"),
        "packets": Field(values.COUNT, "TotPkts"),
        "src_packets": Field(values.COUNT, "SrcPkts"),
        "dst_packets": Field(values.COUNT, "DstPkts"),
        "bytes": Field(values.COUNT, "TotBytes"),
        "src_bytes": Field(values.COUNT, "SrcBytes"),
        "dst_bytes": Field(values.COUNT, "DstBytes"),
        "src_payload": Field(values.COUNT, "SAppBytes"),
        "dst_payload": Field(values.COUNT, "DAppBytes"),
        "label": Field(values.WORD, "Label"),
    },
    marks=("start", "protocol", "src_ip", "dst_ip"),
    wanted=_IS_TRAFFIC.fill_null(True),
    advice=f"Argus's records are best printed with: {COMMAND}",
    convert=_convert,
    afterwards=status_records.merge_status_records,
)
