"""Copy to a flow what its stream revealed: the service, the client's side and the server name."""

from tocsin.capture import direction
from tocsin.capture.shard import MAX_NAME_BYTES, UNDECIDED, name_at
from tocsin.capture.streams.rules import CLIENT, EITHER, HTTP
from tocsin.capture.streams.state import NO_FLOW
from tocsin.capture.wire import Bytes, Row, byte, printable, wide
from tocsin.compilation import subroutine


@subroutine
def name_flow(shard: Row, stream: Row, text: Bytes, start: int, end: int) -> None:
    """Set the flow's server name (SNI or Host), unless it already has one."""
    if stream.slot != NO_FLOW and 0 < end - start <= MAX_NAME_BYTES:
        flow = shard.flows[stream.slot]
        if not flow.is_named:
            for index in range(end - start):
                shard.names[name_at(stream.slot, index)] = printable(byte(text, start + index))
            flow.name_length, flow.is_named = end - start, True


@subroutine
def note_signature(shard: Row, rules: Row, flow: Row, side: int, number: int, before: int) -> int:
    """Name the service, where the protocol so far was `before`. Return the client's side."""
    signature = rules.signatures[number]
    if rules.protocols[before].framing != HTTP:  # A tunnel through a proxy stays `http`.
        flow.service = rules.protocols[signature.protocol].service
    if signature.sender != EITHER:
        client = side if signature.sender == CLIENT else 1 - side
        direction.settle(flow, client)
        return client
    return wide(flow.opener) if flow.certainty != UNDECIDED else direction.guess(shard, flow)[0]


@subroutine
def address(template: Row, flow: Row, src: int) -> None:
    template.src_high, template.dst_high = flow.high[src], flow.high[1 - src]
    template.src_low, template.dst_low = flow.low[src], flow.low[1 - src]
    template.src_port, template.dst_port = flow.port[src], flow.port[1 - src]
    template.transport = flow.protocol
