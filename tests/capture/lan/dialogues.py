"""Made-up dialogues of each protocol, with the events that they should give. Most hold a secret."""

import struct
from base64 import b64encode
from typing import NamedTuple

from tests.capture.lan import wire_formats as w
from tests.capture.lan.wire_formats import SECRET, compound, framed, smb1, smb2, tlv

SVCCTL, NETLOGON = "367abb81-9844-35f1-ad32-98f038001003", "12345678-1234-abcd-ef00-01234567cffb"
DRSUAPI, UNNAMED = "e3514235-4b06-11d1-ab04-00c04fc2dcd2", "01234567-89ab-cdef-0123-456789abcdef"
PROGRAM = b"MZ\x90\0" + bytes(56) + b"\x40\0\0\0PE\0\0" + SECRET
DENIED, LOGON_FAILURE = 0xC0000022, 0xC000006D
EMPTY = b"\x09" + bytes(8)
C, S = True, False


class Dialogue(NamedTuple):
    protocol: str
    port: int
    turns: list  # Whether the client speaks, and a message, or a number for one that is encrypted.
    expected: dict  # By a type's name and some of its columns: their values in each event.


def exchanges(*pairs):
    return [
        turn for request, response in pairs for turn in ((C, request), (S, response)) if turn[1]
    ]


def step(command, identifier, request, response=EMPTY, status=0, tree=1):
    return (
        compound(smb2(command, identifier, request, tree=tree)),
        compound(smb2(command, identifier, response, tree=tree, status=status)),
    )


def lines(*texts):
    return [(text[:1] == b">", text[1:] + b"\r\n") for text in texts]


def ssh(client, *sizes):
    """Sizes are the client's, or if negative the server's."""
    clear = [(C, client + b"\r\n"), (S, b"SSH-2.0-OpenSSH_9.2\r\n")]
    clear += [(side, w.ssh_packet(kind)) for kind in (20, 21) for side in (S, C)]
    return clear + [(size > 0, abs(size)) for size in sizes]


def _posting(scheme, token):
    return b"POST /wsman HTTP/1.1\r\nAuthorization: %s %s\r\n\r\n" % (scheme, b64encode(token))


def _status(code):
    return b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % code


_KERBEROS = [
    (w.kerberos_request("krbtgt/CORP", "alice"), w.kerberos_error(25)),
    (
        w.kerberos_request("krbtgt/CORP", "alice", proof=True),
        w.kerberos_reply(11, "alice", "k", 18),
    ),
    (
        w.kerberos_request("sql/db1", ciphers=[23, -135]),
        w.kerberos_reply(13, "alice", "sql/db1", 23),
    ),
    (w.kerberos_request("krbtgt/CORP", "bob"), b""),
]
_BOTH = "aes256-cts-hmac-sha1-96,rc4-hmac"
_TICKETS = {
    "login method user service success error cipher offered_ciphers preauthenticated": [
        ("AS", "alice", "krbtgt/CORP", False, "KDC_ERR_PREAUTH_REQUIRED", None, _BOTH, False),
        ("AS", "alice", "krbtgt/CORP", True, None, "aes256-cts-hmac-sha1-96", _BOTH, True),
        ("TGS", "alice", "sql/db1", True, None, "rc4-hmac", "rc4-hmac,-135", None),
        ("AS", "bob", "krbtgt/CORP", None, None, None, _BOTH, False),
    ]
}
_ACTIONS = "smb share path action success error content new_path"
_SPNS = tlv(
    0xA0,
    w.equals(b"objectClass", b"us(er)"),
    tlv(0x87, b"servicePrincipalName"),
    tlv(0xA2, tlv(0xA9, tlv(0x81, b"1.2.3"), tlv(0x82, b"userAccountControl"), tlv(0x83, b"2"))),
    tlv(0xA1, tlv(0xA4, tlv(4, b"cn"), tlv(0x30, tlv(0x80, b"a"), tlv(0x81, b"b")))),
    w.equals(b"whenCreated", b"7", 0xA5),
)
_GSSAPI = tlv(0xA3, tlv(4, b"GSSAPI"), tlv(4, SECRET))
_ZEROS, _RANDOM = bytes(8), bytes(range(8))
_OPENSSH = b"SSH-2.0-OpenSSH_9.6"

DIALOGUES = {
    "kerberos over udp": Dialogue("krb", 88, exchanges(*_KERBEROS), _TICKETS),
    "kerberos over tcp": Dialogue(
        "krb_tcp", 88, [(side, framed(said)) for side, said in exchanges(*_KERBEROS)], _TICKETS
    ),
    "smb2 logins": Dialogue("smb", 445, exchanges(
        step(1, 1, w.session_setup(b"NTLMSSP\0\1" + bytes(60)), status=0xC0000016),
        step(1, 2, w.session_setup(w.spnego(w.ntlm("bob", 1))), status=LOGON_FAILURE),
        step(1, 3, w.session_setup(w.ntlm("nobody")), b"\x09\0\1\0" + bytes(4)),
        step(1, 4, w.session_setup(w.ntlm(""))),
        step(1, 5, w.session_setup(w.spnego(w.ntlm("Zoë\U0001f600")))),
    ), {"login protocol carrier user domain workstation method success error server service": [
        ("ntlm", "smb", "bob", "CORP", "WS7", "ntlmv1", False, "LOGON_FAILURE", None, None),
        ("ntlm", "smb", "nobody", "CORP", "WS7", "ntlmv2", False, "GUEST", "FS1", "cifs/fs1"),
        ("ntlm", "smb", "", "CORP", "WS7", "anonymous", True, None, None, None),
        ("ntlm", "smb", "Zoë\U0001f600", "CORP", "WS7", "ntlmv2", True, None, "FS1", "cifs/fs1"),
    ]}),
    "smb2 files": Dialogue("smb", 445, exchanges(
        step(3, 1, w.tree_connect("C$"), status=DENIED, tree=0),
        step(3, 2, w.tree_connect("ADMIN$")),
        step(5, 3, w.create("svc.exe"), w.created(7)),
        step(9, 4, w.write(7, PROGRAM)),
        step(9, 5, w.write(7, SECRET, 100)),
        step(17, 6, w.set_info(7, 10, w.renaming(r"Temp\a.exe"))),
        step(6, 7, w.close(7)),
        step(5, 8, w.create("notes", 0x1000), w.created(7)),
        (step(8, 9, w.read(7))[0], step(8, 9, b"", status=0x103)[1]),
        (b"", step(8, 9, b"", w.was_read(w.call(12)))[1]),
        step(8, 10, w.read(7), w.was_read(SECRET)),
        step(5, 11, w.create("gone"), status=0xC000ABCD),
        (compound(
            smb2(5, 12, w.create("old")),
            smb2(17, 13, w.set_info(None, 13, b"\1"), related=True, tree=0xFFFFFFFF),
            smb2(6, 14, w.close(None), related=True, tree=0xFFFFFFFF),
        ), b""),
    ), {_ACTIONS: [
        ("C$", None, "connect", False, "ACCESS_DENIED", None, None),
        ("ADMIN$", None, "connect", True, None, None, None),
        ("ADMIN$", "svc.exe", "open", True, None, None, None),
        ("ADMIN$", "svc.exe", "write", True, None, "program", None),
        ("ADMIN$", "svc.exe", "rename", True, None, None, r"Temp\a.exe"),
        ("ADMIN$", "notes", "open", True, None, None, None),
        ("ADMIN$", "notes", "delete", True, None, None, None),
        ("ADMIN$", "notes", "read", True, None, None, None),
        ("ADMIN$", "gone", "open", False, "0xc000abcd", None, None),
        ("ADMIN$", "old", "open", None, None, None, None),
        ("ADMIN$", "old", "delete", None, None, None, None),
    ], "rpc interface": []}),
    "smb2 pipes": Dialogue("smb", 445, exchanges(
        step(3, 1, w.tree_connect("IPC$")),
        step(5, 2, w.create("ntsvcs"), w.created(1)),
        step(5, 3, w.create("srvsvc"), w.created(2)),
        step(9, 4, w.write(1, w.bind(SVCCTL, token=b"NTLMSSP\0\1"))),
        step(9, 5, w.write(1, w.pdu(16, bytes(4), w.ntlm("bob")) + w.call(15, token=SECRET))),
        step(8, 6, w.read(1), w.was_read(w.pdu(2, bytes(8)))),
        step(11, 7, w.transceive(1, w.call(12, token=SECRET))),
        step(11, 8, w.transceive(2, w.call(12))),
    ), {"rpc pipe interface operation auth_level": [
        ("ntsvcs", "svcctl", "OpenSCManagerW", 6),
        ("ntsvcs", "svcctl", "CreateServiceW", 6),
        ("srvsvc", "srvsvc", "NetrSessionEnum", None),
    ], "login carrier user success": [("rpc", "bob", True)]}),
    "smb1": Dialogue("smb", 445, exchanges(
        (smb1(
            (0x73, w.andx("10xHH8x", 0, 24), SECRET + SECRET[:8] + b"bob\0CORP\0"),
            (0x75, w.andx("HH", 0, 16), SECRET + b"\\\\fs1\\IPC$\0?????\0"), tree=0,
        ), smb1((0x73, w.andx("H", 0), b""), (0x75, w.andx("H", 0), b""), status=0)),
        (smb1((0xA2, w.andx("44x"), b"\\svcctl\0")),
         smb1((0xA2, w.andx("xH61x", 5), b""), status=0)),
        (smb1(w.transaction(0x25, 0x26, 5, data=w.bind(SVCCTL))), b""),
        (smb1((0x2F, w.andx("H14xHH", 5, 40, 59), w.call(19))),
         smb1((0x2F, w.andx(), b""), status=0)),
        (smb1((0x07, b"\0\0", b"\4\\a\0\4\\b\0")), smb1((0x07, b"", b""), status=DENIED)),
        (smb1((0x06, b"\0\0", b"\4\\a\0")), smb1((0x06, b"", b""), status=0)),
    ), {"login user domain method success": [("bob", "CORP", "ntlmv1", True)],
        "rpc pipe operation auth_level": [("svcctl", "StartServiceW", 1)],
        "smb share path action success new_path anomaly": [
        ("IPC$", None, "connect", True, None, None),
        ("IPC$", "svcctl", "open", True, None, None),
        ("IPC$", "svcctl", "write", True, None, None),
        ("IPC$", "a", "rename", False, "b", None),
        ("IPC$", "a", "delete", True, None, None),
    ]}),
    "smb1 transactions": Dialogue("smb", 445, exchanges(
        (smb1(w.transaction(0x25, 0x23, 0)), smb1((0x25, b"", b""), status=0xC0000205)),
        (smb1(w.transaction(0x32, 0x0E)), smb1((0x32, b"", b""), status=0xC0000002)),
        (smb1(w.transaction(0x32, 1)), smb1((0x32, b"", b""), status=0)),
        (smb1((0x33, bytes(18), SECRET)), b""),
        (smb1((0xA0, struct.pack("<7xI25xH", 0x10400, 3), b"")), smb1((0xA0, b"", b""), status=0)),
        (smb1((0xA1, bytes(36), SECRET)), b""),
        (smb1((0x33, bytes(18), SECRET)), b""),
    ), {"smb action anomaly error": [
        ("transact", "pipe_probe", "INSUFF_SERVER_RESOURCES"),
        ("transact", "reserved_subcommand", "NOT_IMPLEMENTED"),
        ("transact", "oversized_transaction", None),
        ("transact", "mixed_transaction", None),
    ]}),
    "rpc over tcp": Dialogue("dce_rpc", 49667, exchanges(
        (w.bind(UNNAMED, DRSUAPI, token=b"NTLMSSP\0\1", level=2), w.pdu(12, bytes(12))),
        (w.pdu(16, bytes(4), w.ntlm("bob"), 2), b""),
        (w.call(3, context=1, flags=1), b""),
        (w.call(3, context=1, flags=2), w.pdu(3, bytes(8) + b"\5\0\0\0")),
        (w.call(3), b""),
        (w.bind(SVCCTL, kind=14), w.pdu(15, bytes(12))),
        (w.call(12, token=SECRET, level=5), b""),
    ), {"rpc interface operation auth_level pipe": [
        ("drsuapi", "DRSGetNCChanges", 2, None),
        (UNNAMED, "3", 2, None),
        ("svcctl", "CreateServiceW", 5, None),
    ], "login user success error": [("bob", False, "ACCESS_DENIED")]}),
    "rpc whose bind was missed": Dialogue("dce_rpc", 49667, [(C, said) for said in (
        w.call(3),
        w.call(3, SECRET + w.verification(DRSUAPI)),
        w.call(1),
        w.bind(SVCCTL, kind=14, first=1),
        w.call(12, SECRET + w.verification(UNNAMED), context=1),
    )], {"rpc interface operation": [
        (None, "3"),
        ("drsuapi", "DRSGetNCChanges"),
        ("drsuapi", "DRSUnbind"),
        ("svcctl", "CreateServiceW"),
    ]}),
    "netlogon": Dialogue("dce_rpc", 49667, [(C, said) for said in (
        w.bind(NETLOGON),
        w.call(4, w.ndr(b"\1\0\0\0", "DC1", "WS77", _RANDOM, bytes(12))),
        w.call(4, w.ndr(b"\1\0\0\0", "DC1", "WS77", _ZEROS, _RANDOM)),
        w.call(26, w.ndr(bytes(4), "DC1$", b"\6\0", "DC1", b"\7" * 5 + _RANDOM)),
        w.call(15, w.ndr(b"\1" + bytes(7), "DC1", "DC$", b"\6\0\0\0", "DC", _ZEROS, word=8)),
        w.call(26, w.ndr(bytes(8), "DC$", b"\6\0\0\0", "DC", _RANDOM, bytes(4), word=8)),
    )], {"rpc operation anomaly": [
        ("NetrServerReqChallenge", None),
        ("NetrServerReqChallenge", "weak_challenge"),
        ("NetrServerAuthenticate3", "weak_challenge"),
        ("NetrServerAuthenticate2", "weak_challenge"),
        ("NetrServerAuthenticate3", None),
    ]}),
    "ldap": Dialogue("ldap_tcp", 389, exchanges(
        (w.ldap_bind(1, b"bob@corp", tlv(0x80, SECRET)), w.ldap_result(1, 0x61, 49)),
        (w.ldap_bind(2, b"cn=bob,dc=corp", tlv(0x80)), w.ldap_result(2, 0x61, 0)),
        (w.ldap_bind(3, b"", _GSSAPI), w.ldap_result(3, 0x61, 14)),
        (w.ldap_bind(4, b"", _GSSAPI), w.ldap_result(4, 0x61, 0)),
        (w.ldap_bind(5, b"NTLM", tlv(0x8B, w.ntlm("eve"))), w.ldap_result(5, 0x61, 0)),
        (w.ldap_search(6, _SPNS, b"cn", b"memberOf"), w.ldap(6, 0x64, tlv(4, SECRET))),
        (w.ldap_search(7, w.equals(b"userPassword", SECRET)), w.ldap(6, 0x64, tlv(4, SECRET))),
        (w.ldap_search(8, tlv(0x87, b"ms-Mcs-AdmPwd")), w.ldap_result(6, 0x65, 0)),
        (b"", w.ldap_result(7, 0x65, 0)),
    ), {"login protocol user domain method success error": [
        ("ldap", "bob", "corp", "simple", False, "invalidCredentials"),
        ("ldap", "cn=bob,dc=corp", None, "anonymous", True, None),
        ("ldap", None, None, "gssapi", True, None),
        ("ntlm", "eve", "CORP", "ntlmv2", True, None),
    ], "ldap base scope filter attributes results": [
        ("DC=corp", "tree", r"(&(objectClass=us\28er\29)(servicePrincipalName=*)"
         "(!(userAccountControl:1.2.3:=2))(|(cn=a*b*))(whenCreated>=7))", "cn,memberOf", 2),
        ("DC=corp", "tree", "(userPassword=***)", "", 0),
        ("DC=corp", "tree", "(ms-Mcs-AdmPwd=*)", "", None),
    ]}),
    "signed ldap": Dialogue("ldap_tcp", 389, exchanges(
        (w.ldap_bind(1, b"", tlv(0xA3, tlv(4, b"GSS-SPNEGO"))), w.ldap_result(1, 0x61, 0)),
        (
            framed(b"\5\4\4\xff" + bytes(24) + w.ldap_search(2, w.equals(b"cn", b"x"))),
            framed(b"\5\4\5\xff" + bytes(24) + w.ldap(2, 0x64) + w.ldap_result(2, 0x65, 0)),
        ),
        (framed(b"\5\4\6\xff" + SECRET * 9), b""),
    ), {"ldap filter results": [("(cn=x)", 1)]}),
    "ssh guesses": Dialogue(
        "ssh", 22, ssh(_OPENSSH, 44, -300, -44, 60, -52, 500, -52, 84, -52, 84, -28, 112, -52),
        {"login client_software server_software success method": [
            ("SSH-2.0-OpenSSH_9.6", "SSH-2.0-OpenSSH_9.2", *attempt)
            for attempt in ((False, "publickey"), (False, None), (True, None))
        ]},
    ),
    "ssh key after a notice": Dialogue(
        "ssh", 22, ssh(_OPENSSH, 52, -52, 68, -68, -84, 148, -100, 244, -36),
        {"login success method": [(True, "publickey")]},
    ),
    "ssh with more padding": Dialogue(
        "ssh", 22, ssh(_OPENSSH, 44, -44, 68, -52, 148, -36, 52, -44, 36, -52),
        {"login success": [(True,)]},
    ),
    "ssh without the question": Dialogue(
        "ssh", 22, ssh(b"SSH-2.0-paramiko_3.4", 64, -64, 96, -64, 64, -64, 96, -64),
        {"login success": [(False,), (False,)]},
    ),
    "ssh without an attempt": Dialogue(
        "ssh", 22, ssh(_OPENSSH, 44, -44, 60, -52), {"login protocol success": [("ssh", None)]}
    ),
    "ftp": Dialogue("ftp", 21, lines(
        b"<220 vsFTPd 3.0", b">USER root", b"<530 No", b">user al ice", b"<331 Go on",
        b">PASS " + SECRET, b"<530-Sorry", b"<530 No", b">USER bob", b">PASS " + SECRET,
        b"<331 Go on", b"<230 Welcome", b">RETR x", b"<550 No",
    ), {"login protocol user success error server_software": [
        ("ftp", "root", False, "530", "vsFTPd 3.0"),
        ("ftp", "al ice", False, "530", "vsFTPd 3.0"),
        ("ftp", "bob", True, None, "vsFTPd 3.0"),
    ]}),
    "smtp": Dialogue("smtp", 25, lines(
        b"<220 mail ESMTP", b">EHLO ws7", b"<250 OK", b">AUTH CRAM-MD5", b"<504 No", b">NOOP",
        b">AUTH PLAIN " + b64encode(b"\0bob\0" + SECRET), b"<535 No",
        b">AUTH PLAIN " + b64encode(b"\0" + SECRET), b"<501 No",
        b">AUTH LOGIN", b"<334 VXNlcm5hbWU6", b">" + b64encode(b"a@corp"), b"<334 UGFzc3dvcmQ6",
        b">" + b64encode(SECRET), b"<235 OK",
        b">DATA", b"<354 Go on", b">AUTH LOGIN " + b64encode(SECRET), b">.", b"<250 OK",
    ), {"login protocol user method success": [
        ("smtp", "bob", "plain", False),
        ("smtp", None, "plain", False),
        ("smtp", "a@corp", "login", True),
    ]}),
    "pop3": Dialogue("pop3", 110, lines(
        b"<+OK ready", b">APOP eve " + SECRET, b"<-ERR no", b">USER bob", b"<+OK",
        b">PASS " + SECRET, b"<+OK",
    ), {"login user method success": [("eve", "apop", False), ("bob", "plain", True)]}),
    "imap": Dialogue("imap", 143, lines(
        b"<* OK ready", b">a CAPABILITY", b'>b LOGIN "bo b" "' + SECRET + b'"', b"<a OK", b"<b NO",
        b">c LOGIN {3}", b"<+ go on", b">bob " + SECRET, b"<c NO",
        b">d AUTHENTICATE XOAUTH2", b"<+", b">" + b64encode(b"user=eve\1auth=" + SECRET), b"<d OK",
    ), {"login user method success": [
        ("bo b", "plain", False), (None, "plain", False), ("eve", "xoauth2", True),
    ]}),
    "rdp": Dialogue("rdp", 3389, [
        (C, b"\3\0\0\x2e\x29\xe0" + bytes(5) + b"Cookie: mstshash=CORP\\bob\r\n\1\0\x08\0\3\0\0\0"),
    ], {"login protocol user domain method success": [("rdp", "bob", "CORP", "nla", None)]}),
    "rdp with a routing token": Dialogue("rdp", 3389, [
        (C, b"\3\0\0\x2a\x25\xe0" + bytes(5) + b"Cookie: msts=" + SECRET + b"\r\n"),
    ], {"login user method": [(None, "rdp")]}),
    "mysql": Dialogue("mysql", 3306, [
        (S, w.mysql(0, b"\x0a8.0.36\0" + bytes(40))),
        (C, w.mysql(1, b"\0\2" + bytes(30) + b"root\0\x10" + SECRET)),
        (S, w.mysql(2, b"\1\4")),
        (C, w.mysql(3, SECRET)),
        (S, w.mysql(4, b"\xff\x15\4#28000Access denied")),
    ], {"login protocol user success error server_software": [
        ("mysql", "root", False, "1045", "8.0.36"),
    ]}),
    "postgresql": Dialogue("postgresql", 5432, exchanges(
        (w.postgresql(b"", b"\0\3\0\0database\0user\0user\0bob\0\0"),
         w.postgresql(b"R", b"\0\0\0\3")),
        (w.postgresql(b"p", SECRET + b"\0"), w.postgresql(b"E", b"SFATAL\0C28P01\0\0")),
    ), {"login protocol user success error": [("postgresql", "bob", False, "28P01")]}),
    "sql server": Dialogue("tds", 1433, exchanges(
        (w.tds(0x12, b"\0\0\6\0\6\xff" + bytes(6)), w.tds(4, b"\0\0\6\0\6\xff" + bytes(6))),
        (w.tds_login("sa"), w.tds(4, b"\xe3\1\0\0\xad\1\0\0")),
        (w.tds(1, SECRET), w.tds_error(102, "Bad syntax near 'x'.")),
    ), {"login protocol user workstation client_software success": [
        ("mssql", "sa", "WS7", "sqlcmd", True),
    ]}),
    "sql server with an encrypted login": Dialogue("tds", 1433, exchanges(
        (w.tds(0x12, b"\0\0\6\0\6\xff" + bytes(6)), w.tds(4, b"\0\0\6\0\6\xff" + bytes(6))),
        (w.tds(0x12, b"\x16\3\3" + SECRET), w.tds_error(18456, "Login failed for user 'sa'.")),
    ), {"login user success error": [("sa", False, "18456")]}),
    "ntlm in http": Dialogue("http", 5985, exchanges(
        (_posting(b"NTLM", b"NTLMSSP\0\1" + bytes(60)), _status(401)),
        (_posting(b"NTLM", w.ntlm("eve")), _status(401)),
        (_posting(b"Negotiate", w.spnego(w.ntlm("bob"))), _status(200)),
    ), {"login protocol carrier user domain method service success": [
        ("ntlm", "http", "eve", "CORP", "ntlmv2", "cifs/fs1", False),
        ("ntlm", "http", "bob", "CORP", "ntlmv2", "cifs/fs1", True),
    ]}),
    "dhcp": Dialogue("dhcp", 67, [
        (C, w.dhcp(1, "0.0.0.0")),
        (C, w.dhcp(3, "0.0.0.0", _50=w.packed("10.0.0.9"), _12=b"WS7")),
        (C, w.dhcp(
            2, "10.0.0.9", _3=w.packed("10.0.0.1"), _6=w.packed("10.0.0.2") * 2,
            _54=w.packed("10.0.0.3"), _51=b"\0\0\1\0", _90=SECRET,
        )),
    ], {"announcement message name address mac router resolver server lifetime": [
        ("request", "ws7", "10.0.0.9", 0x02000000000A, None, None, None, None),
        ("offer", None, "10.0.0.9", 0x02000000000A, "10.0.0.1", "10.0.0.2", "10.0.0.3", 256),
    ]}),
    "dhcpv6": Dialogue("dhcpv6", 546, [(C, b"".join([
        b"\2abc",
        w.option6(1, b"\0\3\0\1\2\0\0\0\0\x0a"),
        w.option6(3, bytes(12) + w.option6(5, w.packed("fd00::9") + bytes(7) + b"\x3c")),
        w.option6(23, w.packed("fe80::2")),
    ]))], {"announcement protocol message address mac resolver lifetime": [
        ("dhcpv6", "offer", "fd00::9", 0x02000000000A, "fe80::2", 60),
    ]}),
    "router adverts": Dialogue("ndp", 0, [
        (C, b"\x86" + bytes(6) + b"\x3c" + bytes(8) + b"\1\1\2\0\0\0\0\x0a"),
        (C, b"\x86" + bytes(15) + b"\x19\3" + bytes(6) + w.packed("fd00::2")),
    ], {"announcement message address mac router resolver src_port": [
        ("router", "fe80::1", 0x02000000000A, "fe80::1", None, None),
        ("router", "fe80::1", None, None, "fd00::2", None),
    ]}),
    "netbios": Dialogue("nbns", 137, [
        (C, w.answers(0x8500, b"", (w.netbios(b"WPAD"), 32, b"\0\0\x0a\0\0\1\0\0\x0a\0\0\2"))),
        (C, w.answers(0x2910, w.netbios(b"WS7"), (b"\xc0\x0c", 32, b"\0\0\x0a\0\0\1"))),
        (C, w.answers(0x2910, w.netbios(b"CORP"), (b"\xc0\x0c", 32, b"\x80\0\x0a\0\0\1"))),
        (C, w.answers(
            0x2910, w.netbios(b"LAB".ljust(15) + b"\x1d"), (b"\xc0\x0c", 32, b"\0\0\x0a\0\0\1")
        )),
        (C, w.answers(0x8400, b"", (w.netbios(b"*"), 33, b"".join([
            b"\2", b"CORP".ljust(15), b"\0\x84\0", b"WS8".ljust(15), b"\0\4\0", bytes(46)
        ])))),
    ], {"announcement protocol message name address": [
        ("nbns", "answer", "wpad", "10.0.0.1"),
        ("nbns", "answer", "wpad", "10.0.0.2"),
        ("nbns", "registration", "ws7", "10.0.0.1"),
        ("nbns", "group", "corp", "10.0.0.1"),
        ("nbns", "group", "lab", "10.0.0.1"),
        ("nbns", "status", "ws8", "10.0.0.1"),
    ]}),
    "llmnr": Dialogue("llmnr", 5355, [
        (C, w.answers(0x8000, w.labels(b"Fs2"), (b"\xc0\x0c", 28, w.packed("fe80::1")))),
    ], {"announcement src_ip name address lifetime": [("10.0.0.1", "fs2", "fe80::1", 30)]}),
    "mdns": Dialogue("mdns", 5353, [(C, w.answers(
        0x8400, b"", (w.labels(b"tv.local"), 16, SECRET), (b"\xc0\x0c", 1, w.packed("10.0.0.1"))
    ))], {"announcement protocol name address": [("mdns", "tv.local", "10.0.0.1")]}),
}  # fmt: skip
