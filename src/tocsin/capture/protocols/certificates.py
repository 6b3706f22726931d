"""What X.509 certificates say, worked out once for each distinct one."""

import re
import warnings
from datetime import datetime
from functools import lru_cache

import polars as pl

from tocsin.capture.spans import Distinct, combinations
from tocsin.records.flow import TIME
from tocsin.records.tally import Tally

_SCHEMA = pl.Schema(
    {
        "subject": pl.String(),
        "issuer": pl.String(),
        "not_before": TIME,
        "not_after": TIME,
        "self_signed": pl.Boolean(),
        "names": pl.String(),  # Those that it is valid for, with a space before and after each.
    }
)
MAX_NAME = 1024
_CONTROLS = dict.fromkeys((*range(0x20), 0x7F), "?")

# The library warns of oddities that are common in traffic, such as a negative serial number.
warnings.filterwarnings("ignore", category=UserWarning, module=re.escape(__name__))

_name, _names = pl.col("server_name"), pl.col("names")
# A wildcard stands for one label.
_COVERS_NAME = _names.str.contains(" " + _name + " ", literal=True) | _names.str.contains(
    " " + _name.str.replace(r"^[^.]+", "*") + " ", literal=True
)


def described(certificates: Distinct, server_names: Distinct, tally: Tally) -> list[pl.Series]:
    """Columns with a row for each span of DER, all null where that is absent or damaged."""
    rows = [_read(der) or (None,) * len(_SCHEMA) for der in certificates.contents()]
    known = pl.DataFrame(rows, _SCHEMA, orient="row")
    found = {name: certificates.spread(known[name]) for name in _SCHEMA if name != "names"}
    shown = int((certificates.codes >= 0).sum())
    tally.skip("malformed_certificate", shown - found["subject"].count())
    (certificates, server_names), places = combinations(certificates, server_names)
    compared = {
        "names": certificates.spread(known["names"]),
        "server_name": server_names.spread(server_names.texts(lower=True)),
    }
    covers = pl.DataFrame(compared).select(covers_name=_COVERS_NAME).to_series()
    return [*found.values(), covers[places]]


@lru_cache(maxsize=2048)
def _read(der: bytes) -> tuple[str, str, datetime, datetime, bool, str | None] | None:
    from cryptography import x509

    damage = (ValueError, TypeError, KeyError, x509.InvalidVersion)
    try:
        certificate = x509.load_der_x509_certificate(der)
        subject, issuer = certificate.subject, certificate.issuer
        validity = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        spelled = [
            it.rfc4514_string({x509.NameOID.EMAIL_ADDRESS: "emailAddress"})[:MAX_NAME]
            for it in (subject, issuer)
        ]
    except damage:
        return None
    try:
        extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        kinds = x509.DNSName, x509.IPAddress
        names = [str(it.value) for it in extension.value if isinstance(it, kinds)]
    except x509.ExtensionNotFound:
        names = [str(it.value) for it in subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
    except (*damage, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        names = None
    listed = None if names is None else " ".join(("", *names, "")).lower()
    subject_text, issuer_text = (it.translate(_CONTROLS) for it in spelled)
    return subject_text, issuer_text, *validity, subject == issuer, listed
