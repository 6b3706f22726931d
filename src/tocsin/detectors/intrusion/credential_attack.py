"""Credential attacks: DCSync, Kerberoasting, AS-REP roasting, coerced logins and NTLM relay."""

import polars as pl

from tocsin.detectors.intrusion.acts import Act, calls, mentions, scorecard, searches
from tocsin.detectors.intrusion.detector import ActDetector
from tocsin.detectors.intrusion.rows import actions, is_machine, may_show_acts
from tocsin.features import roles
from tocsin.features.actions import account, action, detail, name
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.verdict.tuning import Tuning

_offer, _is_weak, _minute = pl.col("offer"), pl.col("is_weak"), pl.col("minute")
_is_kerberos = detail == "kerberos"
_is_initial = _is_kerberos & (action == "login")
# A computer's password is random, so only a ticket for a person's or service's account can crack.
_is_crackable = (action == "ticket") & ~pl.col("for_computer")
_is_roastable = _is_crackable & _is_weak & ~pl.col("in_old_domain")
_prefers_weak = _offer.is_in(["weak first", "hash only"]) | ((_offer == "old") & pl.col("has_aes"))
_lacks_preauth = _is_initial & pl.col("is_unproven")
_is_controller = pl.col("is_controller")


def _reads_secrets(tuning: Tuning) -> pl.Expr:
    return (action == "read") & mentions(name + "\n", "secret_files", tuning)


def _asks_for_passwords(tuning: Tuning) -> pl.Expr:
    is_one = name.str.contains(r"(?i)\((cn|name|samaccountname|distinguishedname)=[^*)]+\)")
    asked = mentions(
        (name + "," + detail + ",").str.replace_all("=", ","), "password_attributes", tuning
    )
    return (action == "search") & asked & ~is_one


# fmt: off
ACTS = (
    Act("replication", 7, calls("replication_calls"),
        "asked for password hashes as only a domain controller should (DCSync)", "T1003.006",
        unless=_is_controller | pl.col("is_partner")),
    Act("rogue_controller", 7, calls("replica_change_calls"),
        "added itself as a source of replication (DCShadow)", "T1207", "attack",
        unless=_is_controller),
    Act("hive", 5, calls("registry_save_calls"), "saved a registry hive", "T1003.002"),
    Act("secret_file", 5, _reads_secrets, "read a file of secrets ({name})", "T1003"),
    Act("lsa_secret", 4.5, calls("lsa_secret_calls"), "read an LSA secret", "T1003.004",
        unless=_is_controller),
    Act("stored_passwords", 4.5, _asks_for_passwords,
        "searched the directory for stored passwords", "T1552"),
    Act("forced_login", 5, calls("coercion_calls"),
        "made a call that forces a login ({name})", "T1187"),
    Act("printer_bug", 4.5, calls("printer_notification_calls"),
        "made the print spooler call back, without using a printer", "T1187",
        unless=pl.col("prints")),
    Act("relay", 7, pl.col("is_relayed"), "passed on a login that it had received", "T1557.001",
        unless=pl.col("is_proxy")),
    Act("roasting_search", 4.5, searches("roasting_filters"),
        "searched for accounts whose tickets can be cracked", "T1558"),
    Act("weak_ticket", 1.5, _is_roastable, "got a weakly encrypted ticket ({name})", "T1558.003"),
    Act("weak_tickets", 4, _is_roastable,
        "got weakly encrypted tickets for {n} services (Kerberoasting)", "T1558.003",
        amount="names", between=(2, 5)),
    Act("unused_ticket", 2.5, _is_roastable & pl.col("is_idle"),
        "called no service with its ticket (Kerberoasting)", "T1558.003"),
    Act("downgrade", 3, _is_roastable & _prefers_weak,
        "asked for RC4 in place of AES", "T1558.003"),
    Act("many_tickets", 4.5, _is_crackable & (pl.col("services") >= 10),
        "got tickets for {n} services at once", "T1558.003", amount="names", between=(8, 15)),
    Act("unproven", 1.5, _lacks_preauth, "got a ticket without proof of a password", "T1558.004"),
    Act("asrep_roasting", 3.5, _lacks_preauth & _prefers_weak,
        "asked for a ticket that needs no password, in RC4 (AS-REP roasting)", "T1558.004",
        "attack"),
    Act("asrep_search", 4.5, (action == "challenge") & (_offer == "hash only"),
        "asked for {n} accounts' tickets in RC4, without a password (AS-REP roasting)",
        "T1558.004", "attack", "accounts", (1, 3)),
    Act("hash_login", 4.5,
        _is_initial & ~_lacks_preauth.fill_null(False) & _prefers_weak & (_offer != "weak first"),
        "logged in to Kerberos with RC4 alone, as with a stolen hash", "T1550.002"),
)
# fmt: on
CREDENTIAL_ATTACK = scorecard("credential_attack", ACTS)


class CredentialAttack(ActDetector):
    name = "credential_attack"
    acts, scorecard = ACTS, CREDENTIAL_ATTACK
    context = ("is_controller", "is_partner", "is_proxy", "prints")

    def rows(self, shard: Shard, site: Site) -> pl.DataFrame:
        rows = actions(shard)
        if not may_show_acts(rows):
            return rows.clear()
        service = name.str.to_lowercase()
        is_built_in = service.str.extract("^([^/]*)/").is_in(site.tuning.known("computer_services"))
        for_computer = is_built_in.fill_null(False) | service.str.contains(r"\$(@|$)")
        # A domain without AES gives its computers weak tickets too.
        of_computers = _is_weak.filter(_is_kerberos & for_computer)
        rows = rows.with_columns(
            for_computer=for_computer,
            in_old_domain=(of_computers.any() & of_computers.all()).over("src_ip")
            & ~(_offer == "hash only").fill_null(False),
            has_aes=_offer.is_in(["strong", "weak first"]).any().over("src_ip"),
        )
        return rows.with_columns(
            services=name.filter(_is_crackable).n_unique().over("src_ip", "minute"),
            is_relayed=_is_relayed(),
            is_idle=_is_ticket_unused(rows, shard) if site.flows else pl.lit(False),
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        source, hosts = pl.col("src_ip"), suspects["src_ip"]
        found = roles.roles_of(store, site, hosts)
        # If domain controllers are configured, inferred ones are not trusted.
        are_set = roles.CONTROLLER in site.tuning.roles
        controllers = found.filter(pl.col("is_set") | (not are_set), role=roles.CONTROLLER)
        partners = roles.called_for(store, hosts, site.tuning.known("replication_partner_calls"))
        printing = roles.callers_of(store, hosts, site.tuning.known("printing_calls"))
        return suspects.with_columns(
            is_controller=source.is_in(controllers["address"].implode()),
            is_partner=source.is_in(partners.implode()) & (not are_set),
            is_proxy=source.is_in(found.filter(role=roles.PROXY)["address"].implode()),
            prints=source.is_in(printing.implode()),
        )


def _is_relayed() -> pl.Expr:
    """NTLM relay: a host sends a login with the account and workstation that it just received."""
    same = ("src_ip", "account", "name")
    is_visit = (action == "visit") & ((name != "") | is_machine)
    received = pl.when(is_visit).then("first").forward_fill().over(same, order_by="first")
    is_sent = action.is_in(["login", "refusal", "attempt"]) & detail.is_in(["ntlm", "http"])
    is_prompt = (pl.col("first") - received).dt.total_seconds() <= 60
    return is_sent & is_prompt & (account != "") & (pl.col("src_ip") != pl.col("dst_ip"))


def _is_ticket_unused(rows: pl.DataFrame, shard: Shard) -> pl.Expr | pl.Series:
    """Whether a ticket's holder used only Kerberos, DNS and LDAP around the time it got it."""
    holders = rows.filter(_is_roastable)["src_ip"].unique()
    if holders.is_empty():
        return pl.lit(False)
    busy = (
        of_hosts(shard.unmerged(CONTACTS), holders)
        .filter(pl.col("protocol") == "tcp", ~pl.col("port").is_in([53, 88, 389]))
        .select("src_ip", minute=pl.concat_list(_minute - 1, _minute, _minute + 1))
        .explode("minute", empty_as_null=False)
        .unique()
        .with_columns(is_busy=True)
    )
    joined = rows.join(busy.collect(), on=["src_ip", "minute"], how="left", maintain_order="left")
    return joined["is_busy"].is_null()
