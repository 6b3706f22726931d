"""RDP's connection request (MS-RDPBCGR), whose cookie names an account. The rest is encrypted."""

import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols.decoding import EagerParser, as_text, opened
from tocsin.records.events.login import LOGIN
from tocsin.records.tally import Tally
from tocsin.records.windows_names import account_columns

_CONNECTION_REQUEST, _COOKIE_AT = 0xE0, 11
_COOKIE = b"Cookie: mstshash="
_NEGOTIATION = b"\x08\x00"  # Its length, which the security protocols offered follow.


class RdpParser(EagerParser):
    def parse(self, messages: Messages, tally: Tally) -> Events:
        said = opened(messages)[0].filter("from_client", pl.col("end") - pl.col("start") > 5)
        said = said.filter(messages.data[said["start"].to_numpy() + 5] == _CONNECTION_REQUEST)
        rest = messages.binaries(said["start"].to_numpy() + _COOKIE_AT, said["end"].to_numpy())
        requests, tail = said.with_columns(rest=rest), pl.col("rest")
        cookie = pl.when(tail.bin.starts_with(_COOKIE)).then(tail.bin.slice(len(_COOKIE)))
        account = as_text(requests.select(cookie.bin.head(cookie.bin.find(b"\r\n"))).to_series())
        negotiation = tail.bin.tail(8)
        offered = pl.when(
            negotiation.bin.starts_with(b"\1"), negotiation.bin.slice(2, 2) == _NEGOTIATION
        ).then(negotiation.bin.get(4, null_on_oob=True))
        method = pl.when(offered & 0x0A > 0).then(pl.lit("nla")).when(offered & 1 > 0)
        return {
            LOGIN: requests.with_columns(
                protocol=pl.lit("rdp"),
                **account_columns(pl.lit(account)),
                method=method.then(pl.lit("tls")).otherwise(pl.lit("rdp")),
            )
        }
