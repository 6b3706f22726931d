"""Host identities, from DHCP, DHCPv6, IPv6 router advertisements, NetBIOS, LLMNR and mDNS."""

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import announcement_formats as formats
from tocsin.capture.protocols.decoding import Decoder, EagerParser, opened
from tocsin.records.address_text import from_words
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.tally import Tally


class AnnouncementParser(EagerParser):
    def __init__(self) -> None:
        self._decode = Decoder("announcement", formats.decode, formats.ROW)

    def parse(self, messages: Messages, tally: Tally) -> Events:
        variants = {catalog.number(name): place for place, name in enumerate(formats.PROTOCOLS)}
        said = opened(messages)[0].with_columns(pl.col("variant").replace(variants))
        rows = self._decode(messages.data, said, tally)
        rows = rows.with_columns(_address(rows, name) for name in formats.ADDRESSES)
        is_advert = pl.col("variant") == formats.NDP
        is_status = pl.col("kind") == formats.MESSAGES.index("status")
        sender = pl.col("src_ip")
        announcements = rows.with_columns(
            pl.col("name").str.to_lowercase(),
            pl.col("mac").replace(0, None),
            pl.col("lifetime").replace(formats.UNKNOWN, None),
            pl.when(~is_advert).then(pl.col("src_port", "dst_port")),
            protocol=pl.col("variant").replace_strict(dict(enumerate(formats.PROTOCOLS))),
            message=pl.col("kind").replace_strict(dict(enumerate(formats.MESSAGES))),
            address=pl.when(is_advert | is_status).then(sender).otherwise("address"),
            router=pl.when(is_advert, pl.col("lifetime") > 0).then(sender).otherwise("router"),
        )
        return {ANNOUNCEMENT: announcements}


def _address(rows: pl.DataFrame, name: str) -> pl.Series:
    high, low = (rows[f"{name}_{word}"].to_numpy().astype(np.uint64) for word in ("high", "low"))
    return from_words(high, low, name).set(pl.Series(high | low == 0), None)
