"""Each parser, and the protocols whose messages it is given. It is imported when one comes."""

QUIC = "tocsin.capture.protocols.quic:QuicParser"  # It also names flows.
PARSERS: dict[str, tuple[str, ...]] = {
    QUIC: ("quic",),
    "tocsin.capture.protocols.http:HttpParser": ("http",),
    "tocsin.capture.protocols.tls:TlsParser": ("ssl",),
}
