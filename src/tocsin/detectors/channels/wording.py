"""Turn a scored channel into a finding, with its summary and chart."""

from collections.abc import Mapping
from typing import Any

from tocsin.detectors.tracing import Trace
from tocsin.records.address import to_text
from tocsin.records.finding import Chart, Finding
from tocsin.records.wording import counted, duration_text

_MIN_TIMER = 0.6  # The level of the timer signal from which a channel is a beacon.
# ATT&CK techniques, by the signal that shows them.
_TECHNIQUES = {
    "odd_port": "T1571", "unknown_protocol": "T1095", "program": "T1105", "script": "T1105",
    "self_signed": "T1573.002", "dynamic_name": "T1568", "fallback": "T1008", "mining": "T1496",
    "mail_from_desktop": "T1071.003", "drop_site": "T1102", "mining_pool": "T1496",
}  # fmt: skip

Row = Mapping[str, Any]


def server_of(channel: Row) -> str:
    """The server's name, or its address if the name is unknown or DNS contradicts it."""
    return _trusted_name(channel) or to_text(channel["dst_ip"])


def finding(traced: Trace, channel: Row, verdict: dict[str, Any]) -> Finding:
    is_beacon = channel["timer"] >= _MIN_TIMER or channel["channel.many_calls"] >= _MIN_TIMER
    # A long-lived connection is reported as a beacon too, so that both merge into one incident.
    is_beacon |= channel["channel.stays_open"] >= _MIN_TIMER
    client = "many hosts" if channel["host"] is None else traced.sources
    name = _trusted_name(channel)
    techniques = {id for signal, id in _TECHNIQUES.items() if channel[f"channel.{signal}"]}
    return traced.finding(
        kind="beacon" if is_beacon else "malware",
        subject=f"{client} {server_of(channel)}",
        summary=_summary(traced, channel, verdict),
        techniques=tuple(sorted(techniques)) or ("T1071.001",),
        selector=traced.selector_by_name([name] if name else []),
        chart=_interval_chart(channel)
        if channel["timer"]
        else traced.timeline("flows", "connections"),
        **verdict,
    )


def _trusted_name(channel: Row) -> str | None:
    name: str | None = channel["name"]
    return None if channel["channel.forged_name"] and channel["vendor"] else name


def _summary(traced: Trace, channel: Row, verdict: dict[str, Any]) -> str:
    server = server_of(channel)
    if channel["name"] is None and channel["known_as"]:
        server = f"{server} ({channel['known_as']})"
    way = f"through the proxy {traced.targets}" if channel["by_proxy"] else None
    flows = traced.totals["flows"]
    often = "once" if flows == 1 else f"{counted(flows, 'time')} in {duration_text(traced.seconds)}"
    deed = f"called {server} {often}"
    if channel["timer"] >= _MIN_TIMER:
        period = "second" if round(channel["period"]) == 1 else duration_text(channel["period"])
        deed = f"called {server} about every {period}, {often}"
    elif channel["channel.stays_open"]:
        deed = f"stayed connected to {server} for {duration_text(channel['longest'])}"
    in_summary = ("timer", "many calls", "for hours", "stays open")
    reasons = (
        it.value for it in verdict["evidence"] if it.weight > 0 and it.name not in in_summary
    )
    reason = f": {why}" if (why := next(reasons, None)) else ""
    return f"{traced.sources} {deed}, {way or f'on {traced.port_names()}'}{reason}."


def _interval_chart(channel: Row) -> Chart:
    points = tuple(zip(channel["times"], channel["gaps"], strict=True))
    return Chart(
        "Gaps between calls",
        "time",
        "seconds since the call before",
        points,
        usual=channel["period"],
    )
