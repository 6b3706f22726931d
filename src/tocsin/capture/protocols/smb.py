"""Follows shares and open files through an SMB connection, for its actions, logins and pipes."""

import numpy as np
import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import ntlm, smb1, smb2
from tocsin.capture.protocols import smb_operation as smb
from tocsin.capture.protocols.dce_rpc import Calls
from tocsin.capture.protocols.decoding import ORIGIN, Decoder, EagerParser, Kernel, opened, united
from tocsin.capture.protocols.exchanges import Connections, Exchanges, Facts, Held
from tocsin.capture.protocols.nt_status import status_name
from tocsin.capture.protocols.smb_content import contents
from tocsin.capture.wire import Bytes
from tocsin.records.events.login import LOGIN
from tocsin.records.events.smb import SMB
from tocsin.records.tally import Tally
from tocsin.records.windows_names import pipe_name, share_name, within_share

_KERNELS = {0xFF: smb1.decode, 0xFE: smb2.decode}  # By the first byte after NetBIOS's header.
_MORE_TO_READ = 0x80000005
_PLACE = ORIGIN[:3]
_KIND, _STATUS = pl.col("kind"), pl.col("status")
_SUCCEEDED = (_STATUS == 0) | (_STATUS == _MORE_TO_READ)
_ACTION = (*ORIGIN, "kind", "version", "share", "path", "new_path", "content", "anomaly", "status")


class SmbParser(EagerParser):
    def __init__(self) -> None:
        self._dialects: dict[int, _Dialect] = {}

    def parse(self, messages: Messages, tally: Tally) -> Events:
        said, ended = opened(messages)
        said = said.filter(pl.col("end") - pl.col("start") > 4)
        starts = said["start"].to_numpy()
        marks = np.where(messages.data[starts] == 0, messages.data[starts + 4], 0)
        for mark, kernel in _KERNELS.items():
            if mark not in self._dialects and mark in marks:
                self._dialects[mark] = _Dialect(kernel)
        return united(
            dialect.read(messages.data, said.filter(marks == mark), ended, tally)
            for mark, dialect in self._dialects.items()
        )


class _Dialect:
    """State for one SMB dialect. Tree connects, opens and file operations resolve in that order."""

    def __init__(self, kernel: Kernel) -> None:
        self._decode, self._calls = Decoder("smb", kernel, smb.ROW), Calls()
        self._logins, self._connects, self._opens, self._uses = (Exchanges() for _ in range(4))
        self._shares, self._files, self._transactions = Facts(), Facts(), Facts()
        self._reported = Held()

    def read(self, data: Bytes, said: pl.DataFrame, ended: Connections, tally: Tally) -> Events:
        rows = self._decode(data, said, tally)
        requests = rows.filter(is_response=0).drop("status")
        requests = requests.with_columns(content=contents(data, requests))
        responses = rows.filter(is_response=1).select(
            *_PLACE,
            "status",
            given_tree="tree",
            given_handle="handle",
            is_guest=pl.col("detail") == 1,
            reply_start="start",
            reply_end="end",
            reply_is_cut="is_cut",
            reply_is_rpc="is_rpc",
        )
        logins = self._log_in(data, requests.filter(kind=smb.LOGIN), responses, ended, tally)

        share = share_name(pl.col("path")).alias("share")
        connects = requests.filter(kind=smb.CONNECT).with_columns(
            share, path=pl.lit(None, pl.String)
        )
        connects = self._connects.pair(connects, responses, ended)
        shares = connects.filter(_SUCCEEDED).select(
            "connection", "share", key="given_tree", order="answered"
        )
        requests = _by(self._shares, "tree", requests, shares, ended)

        opens = self._opens.pair(requests.filter(kind=smb.OPEN), responses, ended)
        uses = self._with_files(requests, opens, ended)
        settled = self._uses.pair(uses, responses, ended)
        actions = (
            connects,
            opens,
            opens.filter(pl.col("deletes") > 0).with_columns(kind=pl.lit(smb.DELETE, pl.Int64)),
            settled.filter("is_first", _KIND != smb.TRANSCEIVE),
            self._mixed_transactions(requests, ended),
        )
        events = {SMB: _events(pl.concat(part[_ACTION] for part in actions)), LOGIN: logins}
        return united([events, self._calls.read(data, _pipe_data(uses, settled), ended, tally)])

    def _log_in(
        self,
        data: Bytes,
        requests: pl.DataFrame,
        responses: pl.DataFrame,
        ended: Connections,
        tally: Tally,
    ) -> pl.DataFrame:
        attempts = ntlm.with_account(data, requests, tally).with_columns(
            pl.coalesce("user", "account"),
            pl.coalesce("domain", "account_domain"),
            pl.coalesce("method", ntlm.method(pl.col("detail"))),
        )
        # A server that lets unknown accounts in as its guest has not accepted this one.
        is_refused = (pl.col("is_guest") & (pl.col("user") != "")).fill_null(False)
        error = pl.when(_STATUS != 0).then(status_name(_STATUS))
        return self._logins.pair(attempts, responses, ended).with_columns(
            protocol=pl.lit("ntlm"),
            carrier=pl.lit("smb"),
            success=(_STATUS == 0) & ~is_refused,
            error=error.when(is_refused).then(pl.lit("GUEST")),
        )

    def _with_files(
        self, requests: pl.DataFrame, opens: pl.DataFrame, ended: Connections
    ) -> pl.DataFrame:
        """The requests on files, with their paths, and whether each is the first of its action."""
        is_open = _SUCCEEDED & (pl.col("closes") == 0)
        begun = opens.filter(is_open).select(
            "connection", key="given_handle", order="answered", file="order", opened_path="path"
        )
        closed = requests.filter(kind=smb.CLOSE).select("connection", key="handle", order="order")
        files = pl.concat([begun, closed], how="diagonal")
        uses = requests.filter(_KIND.is_between(smb.READ, smb.TRANSCEIVE))
        uses = _by(self._files, "handle", uses, files, ended).with_columns(
            pl.coalesce("path", "opened_path"),
            pl.coalesce("file", "handle"),  # If the open was not seen.
        )
        # A write that shows the file's first bytes is reported even if another came before it.
        done = uses.select("connection", "order", "file", "kind", "handle", "begins_file")
        done = self._reported.before(done)
        same = pl.struct("connection", "file", "kind")
        is_new = same.is_first_distinct() | (
            (pl.col("begins_file") == 1) & pl.struct(same, "begins_file").is_first_distinct()
        )
        is_new_and_held = done.select(is_new & (pl.col("handle") > 0)).to_series()
        is_live = self._files.holds(done["connection", "file"]) | (done["file"] == done["handle"])
        self._reported.keep(done, (is_new_and_held & is_live).to_numpy(), ended)
        is_first = is_new_and_held.tail(len(uses)) | (uses["handle"] == 0)
        return uses.with_columns(is_first=is_first)

    def _mixed_transactions(self, requests: pl.DataFrame, ended: Connections) -> pl.DataFrame:
        """The parts of SMB 1 transactions that are of another kind than their first."""
        begun = requests.filter(kind=smb.PRIMARY).select(*_PLACE, begun_as="detail")
        continued = self._transactions.look_up(requests.filter(kind=smb.SECONDARY), begun, ended)
        return continued.filter(pl.col("begun_as") != pl.col("detail")).with_columns(
            kind=pl.lit(smb.TRANSACT, pl.Int64),
            anomaly=pl.lit(smb.MIXED, pl.Int64),
            status=pl.lit(None, pl.Int64),
        )


def _by(
    memory: Facts, key: str, rows: pl.DataFrame, facts: pl.DataFrame, ended: Connections
) -> pl.DataFrame:
    """Look facts up under another column than the rows' own key."""
    return memory.look_up(rows.with_columns(key=key), facts, ended).with_columns(rows["key"])


def _events(actions: pl.DataFrame) -> pl.DataFrame:
    return actions.with_columns(
        within_share(pl.col("path", "new_path")),
        pl.col("anomaly").replace_strict(dict(enumerate(smb.ANOMALIES)), return_dtype=pl.String),
        action=_KIND.replace_strict(dict(enumerate(smb.ACTIONS)), return_dtype=pl.String),
        success=_SUCCEEDED,
        error=pl.when(~_SUCCEEDED).then(status_name(_STATUS)),
    )


def _pipe_data(sent: pl.DataFrame, settled: pl.DataFrame) -> pl.DataFrame:
    """What was written to pipes and read from them, in order."""
    received = settled.with_columns(
        order="answered",
        start="reply_start",
        end="reply_end",
        is_cut="reply_is_cut",
        is_rpc="reply_is_rpc",
    )
    may_be_pipe = pl.col("share").str.to_uppercase().fill_null("IPC$") == "IPC$"
    pipe = pipe_name(pl.col("path")).alias("pipe")
    parts = (
        rows.filter(may_be_pipe, is_rpc=1).select(
            *ORIGIN, "start", "end", "is_cut", pipe, channel="file"
        )
        for rows in (sent, received)
    )
    return pl.concat(parts).sort("order")
