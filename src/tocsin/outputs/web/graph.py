"""Where the hosts and hops of an intrusion go in its graph, which runs from the top down."""

from collections import Counter
from typing import NamedTuple

from tocsin.records.intrusion import Intrusion, IntrusionStep, Party

WIDTH, HEIGHT = 176, 56  # Of a host's box, in pixels.
_COLUMN, _ROW, _MARGIN, _DETOUR = WIDTH + 14, HEIGHT + 50, 2, 36
_MAX_NODES, _MAX_IN_ROW, _MAX_CHARACTERS = 12, 4, 22


class GraphNode(NamedTuple):
    host: Party
    x: int  # Of its top left corner, as is `y`.
    y: int
    step: IntrusionStep | None  # The first that led to it.
    is_outlet: bool  # Data left for it.


class Graph(NamedTuple):
    nodes: list[GraphNode]
    edges: list[tuple[str, IntrusionStep]]  # Each with its SVG path.
    width: int
    height: int
    is_cut: bool


def graph(intrusion: Intrusion) -> Graph:
    steps = [*intrusion.hops, *(step for step in intrusion.exfiltration if step.target)]
    parties = {host.address: host for host in intrusion.hosts}
    nodes: dict[str, GraphNode] = {}
    filled: Counter[int] = Counter()

    def place(address: str, y: int, step: IntrusionStep | None = None) -> None:
        if address not in nodes and len(nodes) < _MAX_NODES and filled[y] < _MAX_IN_ROW:
            host = parties.get(address, Party(address, None, []))
            is_outlet = step is not None and step not in intrusion.hops
            nodes[address] = GraphNode(host, _MARGIN + _COLUMN * filled[y], y, step, is_outlet)
            filled[y] += 1

    reached: set[str] = set()
    for step in steps:
        if step.source not in reached:
            place(step.source, _MARGIN)
        if step.source in nodes:
            place(step.target, nodes[step.source].y + _ROW, step)
        reached.add(step.target)
    pairs = {(step.source, step.target): step for step in reversed(steps)}
    drawn = [(nodes[a], nodes[b], step) for (a, b), step in pairs.items() if {a, b} <= nodes.keys()]
    has_detour = any(end.y != start.y + _ROW for start, end, _ in drawn)
    return Graph(
        nodes=list(nodes.values()),
        edges=[(_path(start, end), step) for start, end, step in drawn],
        width=max(it.x for it in nodes.values()) + WIDTH + _MARGIN + _DETOUR * has_detour,
        height=max(it.y for it in nodes.values()) + HEIGHT + _MARGIN,
        is_cut=len(drawn) < len(pairs) or intrusion.host_count > len(parties),
    )


def shorten(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"


def _path(start: GraphNode, end: GraphNode) -> str:
    """Down to the next row, left of the label. Any other goes round by the right."""
    if end.y == start.y + _ROW:
        return f"M{start.x + 14} {start.y + HEIGHT}v12H{end.x + 14}V{end.y}"
    (x0, y0), (x1, y1) = ((it.x + WIDTH, it.y + HEIGHT // 2) for it in (start, end))
    return f"M{x0} {y0 - 8}C{x0 + _DETOUR} {y0 - 8} {x1 + _DETOUR} {y1 + 8} {x1} {y1 + 8}"
