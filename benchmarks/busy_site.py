"""Flows and events of a made-up site of 5,000 hosts, a segment at a time."""

import numpy as np
import polars as pl

from tests.state.samples import random_flows
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.tls import TLS
from tocsin.records.flow import FLOW

HOSTS, SITES = 5_000, 200_000
RESOLVER, CONTROLLER = "10.0.0.53", "10.0.0.88"
_site, _lot = pl.col("site"), pl.col("lot")
_client = (pl.col("src_ip") - to_number("10.0.0.0")).cast(pl.Int64)


def flows_and_events(count, seed, start, seconds):
    """So many flows, and as many events.

    Of a hundred flows, 50 call sites outside, whose popularity follows Zipf's law; 25 are DNS, 5
    Kerberos, and 20 go between two hosts at random, which no rollup can merge.
    """
    random = np.random.default_rng(seed)
    plain = random_flows(count, seed, HOSTS, start, seconds).with_columns(
        site=pl.Series((SITES ** random.random(count)).astype(np.int64)),
        lot=pl.int_range(count) % 100,
        size=pl.Series(random.lognormal(8, 2, count).astype(np.int64)),
        request=pl.Series(random.lognormal(7, 1, count).astype(np.int64)),
    )
    is_web, is_dns, is_login = _lot < 50, _lot.is_between(50, 74), _lot.is_between(75, 79)
    server = (_site + to_number("100.128.0.0")).cast(ADDRESS)
    rows = plain.with_columns(
        dst_ip=pl.when(is_web)
        .then(server)
        .when(is_dns)
        .then(pl.lit(to_number(RESOLVER), ADDRESS))
        .when(is_login)
        .then(pl.lit(to_number(CONTROLLER), ADDRESS))
        .otherwise("dst_ip"),
        dst_port=pl.when(_lot < 15)
        .then(80)
        .when(is_web)
        .then(443)
        .when(is_dns)
        .then(53)
        .when(is_login)
        .then(88)
        .otherwise("dst_port"),
        protocol=pl.when(is_dns).then(pl.lit("udp")).otherwise(pl.col("protocol").cast(pl.String)),
        server_name=pl.when(is_web | is_dns).then(pl.format("host{}.site{}.com", _site % 7, _site)),
        src_bytes=pl.col("request") + 40,
        dst_bytes=pl.col("size") + 40,
        time="start",
        address=server,
    )
    name = pl.col("server_name")
    events = {
        HTTP: rows.filter(_lot < 15).with_columns(
            method=pl.lit("GET"),
            host=name,
            uri=pl.format("/files/{}", pl.col("size")),
            user_agent=pl.format("Mozilla/5.0 Firefox/{}.0", _client % 30 * (_site % 100)),
            response_bytes="size",
            response_content=pl.when(pl.col("size") % 200 == 0).then(pl.lit("program")),
        ),
        TLS: rows.filter(is_web, _lot >= 15).with_columns(ja4=pl.format("t13d{}", _site % 2_000)),
        DNS: rows.filter(is_dns).with_columns(name=name, query_type=1),
        LOGIN: rows.filter(is_login).with_columns(
            protocol=pl.lit("kerberos"), user=pl.format("user{}", _client), success=_site % 50 > 0
        ),
        HOST_NAME: rows.filter(_lot.is_between(50, 69)).with_columns(
            address=pl.when(_lot == 50).then("src_ip").otherwise("address"),
            name=pl.when(_lot == 50).then(pl.format("desk-{}", _client)).otherwise(name),
            origin=pl.when(_lot == 50).then(pl.lit("dhcp")).otherwise(pl.lit("dns")),
        ),
    }
    return FLOW.conform(rows), {type: type.conform(it) for type, it in events.items()}
