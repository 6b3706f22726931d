import polars as pl
import pytest

from tocsin.records.rpc_names import interface_name, interface_of_pipe, operation_name

UNNAMED = "11111111-2222-3333-4444-5555555555ab"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (("367ABB81-9844-35F1-AD32-98F038001003", "12"), ("svcctl", "CreateServiceW")),
        (("367abb81-9844-35f1-ad32-98f038001003", "45"), ("svcctl", "CreateServiceWOW64W")),
        (("e3514235-4b06-11d1-ab04-00c04fc2dcd2", "3"), ("drsuapi", "DRSGetNCChanges")),
        (("unknown-00020400-0000-0000-c000-000000000046", "unknown-6"), ("IDispatch", "Invoke")),
        (("IEnumWbemClassObject interface", "unknown-4"), ("IEnumWbemClassObject", "Next")),
        (("samr", "SamrConnect5"), ("samr", "SamrConnect5")),
        (("samr", "999"), ("samr", "999")),
        ((f"unknown-{UNNAMED.upper()}", "unknown-7"), (UNNAMED, "7")),
        ((None, "7"), (None, "7")),
    ],
)
def test_numbers_and_zeeks_words_get_the_same_names(given, expected):
    frame = pl.DataFrame([given], dict.fromkeys("io", pl.String), orient="row")
    interface = interface_name(pl.col("i"))
    assert frame.select(i=interface, o=operation_name(interface, pl.col("o"))).row(0) == expected


def test_only_a_pipe_with_one_interface_names_it():
    pipes = pl.lit(pl.Series(["SVCCTL", "lsarpc", None]))
    assert pl.select(interface_of_pipe(pipes)).to_series().to_list() == ["svcctl", None, None]
