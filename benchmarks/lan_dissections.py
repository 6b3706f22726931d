"""What tshark finds of logins, SMB, DCE-RPC, LDAP and announcements, as values to compare."""

import base64
import gzip
import hashlib
import io
import lzma
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, iterparse

from tocsin.records.kerberos_names import CIPHERS, ERRORS

# A value begins with its type of event and its protocol. Some count once for each capture.
Value = tuple[object, ...]
Values = Counter[Value]
COUNTED_ONCE = {"banner", "read", "write", "delete", "rename"}

# tshark's dissectors of DCE-RPC interfaces. It leaves others, such as WMI's, unnamed.
INTERFACES = {
    **{name: name for name in ("svcctl", "samr", "lsarpc", "srvsvc", "wkssvc", "winreg", "atsvc")},
    **{name: name for name in ("spoolss", "drsuapi", "netdfs", "dssetup", "eventlog", "mgmt")},
    "rpc_netlogon": "netlogon", "epm": "epmapper", "oxid": "IObjectExporter",
    "isystemactivator": "IRemoteSCMActivator", "remunk": "IRemUnknown", "remunk2": "IRemUnknown2",
    "dispatch": "IDispatch", "taskschedulerservice": "ITaskSchedulerService", "efs": "efsrpc",
}  # fmt: skip
_PROTOCOLS = (
    "kerberos ntlmssp ssh.protocol ftp smtp pop imap mysql pgsql tds rdp.rt_cookie ldap smb smb2"
    " dcerpc dhcp dhcpv6 nbns llmnr mdns icmpv6.type==134"
)
_FILTER = f"({' || '.join(_PROTOCOLS.split())}) && !icmp && !(icmpv6.type < 128) && !cldap"
_DHCP_STEPS = {"2": "offer", "5": "ack", "3": "request", "8": "request"}
_SCOPES = {"0": "base", "1": "one", "2": "tree"}


def dissected(capture: Path, cache: Path, decode_as: list[str]) -> Values:
    reader, values = _Reader(), Values()
    pdml = gzip.decompress(_pdml(capture, cache, decode_as).read_bytes()).decode(errors="replace")
    for _, node in iterparse(io.StringIO(re.sub("[\ufffe\uffff]", "?", pdml))):  # Not valid in XML.
        if node.tag == "packet":
            values.update(reader.packet(node))
            node.clear()
    return values


def _pdml(capture: Path, cache: Path, decode_as: list[str]) -> Path:
    content, asked = capture.read_bytes(), " ".join([_FILTER, *decode_as])
    path = cache / f"{hashlib.sha256(content + asked.encode()).hexdigest()[:20]}.xml.gz"
    if not path.exists():
        content = lzma.decompress(content) if capture.suffix == ".xz" else content
        command = ["nice", "tshark", "-n", "-r", "-", "-T", "pdml", "-Y", _FILTER]
        command += [word for rule in decode_as for word in ("-d", rule)]
        pdml = subprocess.run(command, input=content, capture_output=True, check=False).stdout
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(pdml, 1))
    return path


def _nodes(node: Element, name: str) -> list[Element]:
    return [found for found in node.iter() if found.get("name") == name]


def _all(node: Element, name: str) -> list[str]:
    return [found.get("show", "") for found in _nodes(node, name)]


def _one(node: Element, *names: str) -> str | None:
    return next((value for name in names for value in _all(node, name)), None)


def _path(text: str | None) -> str | None:
    return text and text.lstrip("\\")


class _Reader:
    """Each method yields the values of the protocol that it is named after."""

    def __init__(self) -> None:
        self._state: dict[tuple[object, ...], object] = {}

    def packet(self, packet: Element) -> Iterator[Value]:
        self._packet = packet
        ports = [int(port) for name in ("tcp.port", "udp.port") for port in _all(packet, name)]
        self._ports = frozenset(ports[-2:])
        self._stream = _one(packet, "tcp.stream")
        layers = list(packet.iter("proto"))
        for layer, following in zip(layers, [*layers[1:], layers[0]], strict=True):
            self._following = following.get("name")
            is_carried = layer.get("name") == "kerberos" and layer not in list(packet)
            if not is_carried and (read := getattr(self, f"_{layer.get('name')}", None)):
                yield from read(layer)
        if "3" in (step[-1] for step in _all(packet, "ntlmssp.messagetype")):
            names = (_one(packet, f"ntlmssp.auth.{n}") for n in ("username", "domain", "hostname"))
            self._state[self._stream, "ntlm"] = True
            yield "login", "ntlm", self._ports, *("" if n == "NULL" else n for n in names)

    def _outcome(self, protocol: str, success: bool) -> Iterator[Value]:
        if self._state.pop((self._stream, protocol), None):
            yield "login", protocol, self._ports, success

    def _attempt(self, protocol: str, user: str | None) -> Iterator[Value]:
        self._state[self._stream, protocol] = True
        if user is not None:
            yield "login", protocol, self._ports, user

    def _kerberos(self, layer: Element) -> Iterator[Value]:
        head, step = ("login", "kerberos", self._ports), _one(layer, "kerberos.msg_type")
        if step in ("10", "12"):
            for body in _nodes(layer, "kerberos.req_body_element")[-1:]:
                service = "/".join(
                    _all(_nodes(body, "kerberos.sname_element")[0], "kerberos.SNameString")
                )
                offered = ",".join(CIPHERS.get(n, n) for n in _all(body, "kerberos.ENCTYPE"))
                user = "/".join(_all(body, "kerberos.CNameString")) if step == "10" else None
                yield *head, user, service, offered
        elif step in ("11", "13"):
            for ticket in _nodes(layer, "kerberos.ticket_element")[:1]:
                cipher = _one(ticket, "kerberos.etype")
                yield (
                    *head,
                    "/".join(_all(layer, "kerberos.CNameString")).lower(),
                    CIPHERS.get(cipher, cipher),
                )
        elif step == "30":
            code = _one(layer, "kerberos.error_code")
            yield *head, ERRORS.get(int(code), code)

    def _ssh(self, layer: Element) -> Iterator[Value]:
        for banner in _all(layer, "ssh.protocol"):
            yield "login", "ssh", self._ports, "banner", banner

    def _ftp(self, layer: Element) -> Iterator[Value]:
        command, code = _one(layer, "ftp.request.command"), _one(layer, "ftp.response.code")
        if command and command.upper() == "USER":
            self._state[self._stream, "user"] = _one(layer, "ftp.request.arg")
        elif command and command.upper() == "PASS":
            yield from self._attempt("ftp", self._state.get((self._stream, "user")))
        elif code and code[:2] != "22" and code[0] != "3":
            yield from self._outcome("ftp", code[0] == "2")

    def _smtp(self, layer: Element) -> Iterator[Value]:
        if user := _one(layer, "smtp.auth.username"):
            yield from self._attempt("smtp", base64.b64decode(user).decode())
        elif both := _one(layer, "smtp.auth.username_password"):
            yield from self._attempt("smtp", base64.b64decode(both).split(b"\0")[1].decode())
        elif (code := _one(layer, "smtp.response.code")) and code != "334":
            yield from self._outcome("smtp", code == "235")

    def _pop(self, layer: Element) -> Iterator[Value]:
        command = (_one(layer, "pop.request.command") or "").upper()
        if command == "USER":
            self._state[self._stream, "user"] = _one(layer, "pop.request.parameter")
        elif command == "PASS":
            yield from self._attempt("pop3", self._state.get((self._stream, "user")))
        elif indicator := _one(layer, "pop.response.indicator"):
            yield from self._outcome("pop3", indicator == "+OK")

    def _imap(self, layer: Element) -> Iterator[Value]:
        if user := _one(layer, "imap.request.username"):
            yield from self._attempt("imap", user)
        elif status := _one(layer, "imap.response.status"):
            yield from self._outcome("imap", status.upper() == "OK")

    def _mysql(self, layer: Element) -> Iterator[Value]:
        if user := _one(layer, "mysql.user"):
            yield from self._attempt("mysql", user)
        elif (code := int(_one(layer, "mysql.response_code") or "1", 0)) in (0, 0xFF):
            yield from self._outcome("mysql", code == 0)

    def _pgsql(self, layer: Element) -> Iterator[Value]:
        names, values = _all(layer, "pgsql.parameter_name"), _all(layer, "pgsql.parameter_value")
        if "user" in names:
            yield from self._attempt("postgresql", values[names.index("user")])
        elif _one(layer, "pgsql.authtype") == "0" or _one(layer, "pgsql.code"):
            yield from self._outcome("postgresql", not _one(layer, "pgsql.code"))

    def _tds(self, layer: Element) -> Iterator[Value]:
        if _one(layer, "tds.type") in ("16", "18"):
            yield from self._attempt("mssql", _one(layer, "tds.7login.user_name"))
        elif _nodes(layer, "tds.loginack") or _nodes(layer, "tds.error"):
            yield from self._outcome("mssql", bool(_nodes(layer, "tds.loginack")))

    def _rdp(self, layer: Element) -> Iterator[Value]:
        if found := re.match(
            r"Cookie: mstshash=(?:[^\\]*\\)?(.*)", _one(layer, "rdp.rt_cookie") or ""
        ):
            yield "login", "rdp", self._ports, found[1]

    def _ldap(self, layer: Element) -> Iterator[Value]:
        for message in _nodes(layer, "ldap.LDAPMessage_element"):
            step = _one(message, "ldap.protocolOp")
            search = self._stream, "search", _one(message, "ldap.messageID")
            if step == "0" and not _one(message, "ntlmssp.messagetype"):
                yield from self._attempt("ldap", None)
            elif step == "1" and (code := _one(message, "ldap.resultCode")) != "14":
                yield from self._outcome("ldap", code == "0")
                if self._state.get((self._stream, "ntlm")):
                    yield from self._outcome("ntlm", code == "0")
            elif step == "3":
                self._state[search] = 0
                base, scope = _one(message, "ldap.baseObject"), _SCOPES[_one(message, "ldap.scope")]
                tested = [
                    node.get("show")
                    for node in message.iter()
                    if node.get("name") in ("ldap.attributeDesc", "ldap.present", "ldap.type")
                ]
                wanted = ",".join(_all(message, "ldap.AttributeDescription"))
                yield "ldap", "search", self._ports, base, scope, tuple(tested), wanted
            elif step == "4" and search in self._state:
                self._state[search] += 1
            elif step == "5" and search in self._state:
                yield "ldap", "results", self._ports, self._state.pop(search)

    def _smb2(self, layer: Element) -> Iterator[Value]:
        head, command = ("smb", "smb2", self._ports), _one(layer, "smb2.cmd")
        name, status = _path(_one(layer, "smb2.filename")), _one(layer, "smb2.nt_status")
        if status is not None:
            if int(status, 0) not in (0x103, 0xC0000016):
                if command == "1":
                    yield from self._outcome("ntlm", int(status, 0) == 0)
                elif command in ("3", "5"):
                    yield *head, "connected" if command == "3" else "opened", int(status, 0) == 0
        elif command == "3":
            yield *head, "connect", _all(layer, "smb2.tree")[-1].rpartition("\\")[2]
        elif command == "5":
            yield *head, "open", name or ""
            if _one(layer, "smb.nt.create_options.delete_on_close") == "1":
                yield *head, "delete", name
        elif command in ("8", "9", "17"):
            handle = _nodes(layer, "smb2.fid")
            label = re.search(
                r"File: (.*)",
                " ".join(
                    n.get("show", "")
                    for n in layer.iter()
                    if n.get("show", "").startswith("GUID handle")
                ),
            )
            name = _path(label[1]) if label and handle else None
            if command != "17":
                yield *head, "read" if command == "8" else "write", name
            elif _one(layer, "smb2.disposition.delete_on_close") == "1":
                yield *head, "delete", name
            elif _nodes(layer, "smb2.file_rename_info"):
                yield *head, "rename", name

    def _smb(self, layer: Element) -> Iterator[Value]:
        head, is_response = ("smb", "smb1", self._ports), _one(layer, "smb.flags.response") == "1"
        commands = {int(command, 0) for command in _all(layer, "smb.cmd")}
        status = int(_one(layer, "smb.nt_status", "smb.error_class") or "0", 0)
        name = _path(_one(layer, "smb.file"))
        if is_response:
            if 0x73 in commands and status != 0xC0000016:
                yield from self._outcome("ntlm", status == 0)
            for done, chosen in (("connected", {0x75}), ("opened", {0xA2, 0x2D})):
                if commands & chosen:
                    yield *head, done, status == 0
            return
        if 0x73 in commands and (account := _one(layer, "smb.account")) is not None:
            self._state[self._stream, "ntlm"] = True
            yield "login", "ntlm", self._ports, account, _one(layer, "smb.primary_domain"), ""
        if 0x75 in commands:
            yield *head, "connect", _all(layer, "smb.path")[-1].rpartition("\\")[2]
        actions = {"open": {0xA2, 0x2D}, "read": {0x2E, 0x0A}, "write": {0x2F, 0x0B}}
        for action, chosen in {**actions, "delete": {0x01, 0x06}, "rename": {0x07}}.items():
            if commands & chosen:
                yield *head, action, name

    def _dcerpc(self, layer: Element) -> Iterator[Value]:
        step, is_first = _one(layer, "dcerpc.pkt_type"), _one(layer, "dcerpc.cn_flags.first_frag")
        if step == "0" and is_first == "1":
            is_whole = _one(layer, "dcerpc.cn_flags.last_frag") == "1"
            yield (
                "rpc",
                "call",
                self._ports,
                INTERFACES.get(self._following) if is_whole else ...,
                _one(layer, "dcerpc.opnum"),
            )
        elif step in ("2", "3", "15"):
            status = int(_one(layer, "dcerpc.cn_status") or "0", 0)
            yield from self._outcome("ntlm", status not in (5, 0x721))

    def _dhcp(self, layer: Element) -> Iterator[Value]:
        if step := _DHCP_STEPS.get(_one(layer, "dhcp.option.dhcp")):
            names = ("dhcp.ip.your", "dhcp.ip.client", "dhcp.option.requested_ip_address")
            given = (found for name in names for found in _all(layer, name) if found != "0.0.0.0")
            options = ("router", "domain_name_server", "dhcp_server_id")
            named = (_one(layer, f"dhcp.option.{name}") for name in options)
            mac = _one(layer, "dhcp.hw.mac_addr")
            yield "announcement", "dhcp", step, next(given, None), mac, *named

    def _dhcpv6(self, layer: Element) -> Iterator[Value]:
        if step := {"2": "offer", "7": "ack"}.get(_one(layer, "dhcpv6.msgtype")):
            named = _one(layer, "dhcpv6.iaaddr.ip"), _one(layer, "dhcpv6.dns_server")
            yield "announcement", "dhcpv6", step, *named

    def _icmpv6(self, layer: Element) -> Iterator[Value]:
        mac, resolver = _one(layer, "icmpv6.opt.src_linkaddr"), _one(layer, "icmpv6.opt.rdnss")
        yield "announcement", "ndp", _all(self._packet, "ipv6.src")[-1], mac, resolver

    def _nbns(self, layer: Element) -> Iterator[Value]:
        is_response = _one(layer, "nbns.flags.response") == "1"
        steps = ("0",) if is_response else ("5", "8", "9", "15")
        if _one(layer, "nbns.flags.opcode") in steps:
            name = re.sub(r" *<..>( \(.*)?$", "", _one(layer, "nbns.name") or "")
            name = re.sub(r"<[01].>", "?", name).rstrip("?").lower()
            for address in _all(layer, "nbns.addr"):
                yield "announcement", "nbns", name, address
            names, groups = _nodes(layer, "nbns.netbios_name"), _all(layer, "nbns.name_flags.group")
            for node, is_group in zip(names, groups, strict=False):
                if is_group == "0" and node.get("value", "").endswith(("00", "20")):
                    sender = _all(self._packet, "ip.src")[-1]
                    yield "announcement", "nbns", node.get("show", "").rstrip().lower(), sender
                    break

    def _mdns(self, layer: Element) -> Iterator[Value]:
        if _one(layer, "dns.flags.response") == "1":
            for record in (record for section in layer for record in section):
                if address := _one(record, "dns.a", "dns.aaaa"):
                    name = _one(record, "dns.resp.name").lower()
                    yield "announcement", layer.get("name"), name, address

    _llmnr = _mdns
