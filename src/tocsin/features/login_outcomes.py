"""How many of each client's logins to each service succeeded and failed."""

import polars as pl

from tocsin.features.merging import SUM
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.records.events.login import LOGIN

_NO_ACCOUNT = ("", "anonymous", "ftp", "guest")  # Anyone can log in as these.


def _rows(batch: Batch) -> pl.LazyFrame:
    success = pl.col("success")
    is_account = ~pl.col("user").str.to_lowercase().is_in(_NO_ACCOUNT).fill_null(False)
    # Every Kerberos client asks once without proof, and is told to send it.
    is_refusal = pl.col("error").ne_missing("KDC_ERR_PREAUTH_REQUIRED")
    return (
        batch[LOGIN]
        .lazy()
        .filter(success.is_not_null())
        .select(
            "src_ip",
            "dst_ip",
            port="dst_port",
            minute=minute_of(pl.col("time")),
            succeeded=(success & is_account).cast(pl.Int64),
            failed=(~success & is_refusal).cast(pl.Int64),
        )
    )


LOGIN_OUTCOMES = Summary(
    "login_outcomes",
    _rows,
    keys=("src_ip", "dst_ip", "port", "minute"),
    values={"succeeded": SUM, "failed": SUM},
    shard_by="src_ip",
)
