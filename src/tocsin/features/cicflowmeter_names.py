"""CICFlowMeter's column names, which each of its versions and data sets spells differently."""

_ABBREVIATIONS = {
    "avg": "average", "b": "bulk", "backward": "bwd", "blk": "bulk", "byts": "bytes",
    "cnt": "count", "cwe": "cwr", "dst": "destination", "flags": "flag", "forward": "fwd",
    "len": "length", "of": "", "packets": "packet", "pkt": "packet", "pkts": "packet",
    "seg": "segment", "tot": "total", "totlen": "total length", "var": "variance",
}  # fmt: skip
_VOCABULARY = {
    "ack", "act", "active", "average", "bulk", "bwd", "bytes", "count", "cwr", "data",
    "destination", "down", "duration", "ece", "fin", "flag", "flow", "fwd", "header", "iat", "idle",
    "init", "length", "max", "mean", "min", "packet", "port", "psh", "rate", "ratio", "rst", "s",
    "segment", "size", "std", "subflow", "syn", "total", "up", "urg", "variance", "win",
}  # fmt: skip


def cicflowmeter_key(words: list[str]) -> tuple[str, ...] | None:
    """One key for all spellings, such as `Tot Fwd Pkts` and `Total Fwd Packet`, or else None.

    Versions also order their words differently, which in other names could change the meaning.
    """
    spelt = " ".join(_ABBREVIATIONS.get(word, word) for word in words).split()
    is_cicflowmeter = (
        len(spelt) > 1 and _VOCABULARY.issuperset(spelt) and not {"fwd", "bwd"} <= {*spelt}
    )
    return tuple(sorted(spelt)) if is_cicflowmeter else None
