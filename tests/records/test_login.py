import polars as pl

from tocsin.records.events.login import LOGIN


def test_a_password_typed_as_a_name_is_masked():
    cases = {
        ("Summer24!", None, False): ("***", None),
        ("P", "ssw0rd#", None): ("***", "***"),
        ("!admin", "R&D", False): ("!admin", "R&D"),
        ("desk7$", None, False): ("desk7$", None),
        ("odd!", None, True): ("odd!", None),
        (None, None, False): (None, None),
    }
    logins = pl.DataFrame(list(cases), ["user", "domain", "success"], orient="row")
    assert LOGIN.conform(logins)["user", "domain"].rows() == list(cases.values())
