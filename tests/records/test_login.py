import polars as pl
import pytest

from tocsin.records.events.login import LOGIN
from tocsin.records.windows_names import account_columns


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


def users_kept(names, **outcome):
    logins = pl.DataFrame({"name": names.split()}).select(**account_columns(pl.col("name")))
    logins = logins.with_columns(**{column: pl.lit(it) for column, it in outcome.items()})
    return [user for user in LOGIN.conform(logins)["user"] if user != "***"]


PASSWORDS = (
    "hunter2 P@ssw0rd Password1 password summer2024 Tr0ub4dor xK9mP2qL admin123 Admin@123 123456 "
    "qwerty1 s3cr3tword 1qaz2wsx Charlie99 CORP\\Winter2025 Company#1"
)


@pytest.mark.parametrize("outcome", [{"success": False}, {"error": "KDC_ERR_C_PRINCIPAL_UNKNOWN"}])
def test_passwords_without_punctuation_are_masked(outcome):
    assert users_kept(PASSWORDS, **outcome) == []


@pytest.mark.parametrize(
    "outcome",
    [
        {"success": True},
        {"success": False, "error": "KDC_ERR_PREAUTH_FAILED"},
        {"success": False, "error": "ACCOUNT_LOCKED_OUT"},
        {"method": "TGS"},
    ],
)
def test_a_name_that_the_server_knows_is_kept(outcome):
    assert len(users_kept(PASSWORDS, **outcome)) == len(PASSWORDS.split())


def test_the_accounts_that_an_attack_tries_are_kept():
    names = (
        "root Administrator sa jsmith2 user01 Admin1 db2inst1 ec2-user Svc_Backup01 John.Smith2 "
        "DESKTOP-4f2KQ1a$ WS01$ u1048576 4471902 hunter summer.jones bob@corp bob1@mail.example "
        "CORP\\a.lovelace passwordreset CN=Bob1,DC=corp"
    )
    assert len(users_kept(names, success=False)) == len(names.split())
