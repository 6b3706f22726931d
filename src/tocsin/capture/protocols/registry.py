"""Each parser, and the protocols whose messages it is given. It is imported when they first come."""

PARSERS: dict[str, tuple[str, ...]] = {}
