"""Events in the shapes in which Suricata 7 writes them, with a secret wherever one may stand."""

import json

from tests.sources.zeek_samples import CLIENT, SECRET, SERVER


def event(second, number, port, kind, details, backwards=False, **others):
    ends = [(CLIENT, 50_000 + number), (SERVER, port)][:: -1 if backwards else 1]
    (src_ip, src_port), (dest_ip, dest_port) = ends
    return {
        "timestamp": f"2023-11-14T22:13:{20 + second}.000000+0000",
        "flow_id": number,
        "event_type": kind,
        **{"src_ip": src_ip, "src_port": src_port, "dest_ip": dest_ip, "dest_port": dest_port},
        "proto": "TCP",
        kind: details,
        **others,
    }


def smb(second, command, **details):
    usual = {"command": f"SMB2_COMMAND_{command}", "status": "STATUS_SUCCESS"}
    return event(second, 6, 445, "smb", usual | {"session_id": 1, "tree_id": 5} | details)


SVCCTL = [{"uuid": "367abb81-9844-35f1-ad32-98f038001003"}]
DRSUAPI = [{"uuid": "e3514235-4b06-11d1-ab04-00c04fc2dcd2"}]
RULE = {"signature_id": 7, "signature": "Bad reply", "severity": 1, "action": "allowed"}
REQUEST = {"hostname": "web.example", "url": f"/a.exe?token={SECRET}", "http_method": "GET"}
# fmt: off
EVENTS = [
    event(1, 1, 443, "tls", {
        "sni": "www.shop.example", "version": "TLS 1.2", "ja4": "t12d", "issuerdn": "CN=CA",
        "subject": "C=US, O=Shop, Inc., CN=*.shop.example", "notafter": "2027-01-15T08:00:00"}),
    event(2, 2, 443, "quic", {"sni": "q.example", "extensions": [
        {"type": 0, "values": ["q.example"]}, {"type": 16, "values": ["h3"]}]}, proto="UDP"),
    event(2, 2, 443, "quic", {"version": "1"}, proto="UDP"),
    event(3, 3, 80, "http", REQUEST | {
        "protocol": "HTTP/1.1", "status": 401, "length": 9, "http_content_type": "Image/PNG",
        "request_headers": [{"name": "Cookie", "value": SECRET}]}, tx_id=0),
    event(4, 3, 80, "alert", RULE | {"metadata": {"confidence": ["High"]}}, True,
          direction="to_client", http=REQUEST, payload_printable=SECRET),
    event(5, 4, 22, "ssh", {"client": {"proto_version": "2.0", "software_version": "Go"}}),
    event(6, 5, 88, "krb5", {"msg_type": "KRB_AS_REQ", "cname": "bob", "realm": "LAB"}, True),
    event(6, 5, 88, "krb5", {"msg_type": "KRB_ERROR", "failed_request": "KRB_AS_REQ",
                             "error_code": "KDC_ERR_PREAUTH_FAILED", "cname": "<empty>"}, True),
    smb(7, "SESSION_SETUP", status="STATUS_LOGON_FAILURE", ntlmssp={"user": "eve", "host": "PC1"}),
    smb(8, "TREE_CONNECT", share="\\\\fs\\ADMIN$"),
    smb(9, "WRITE", filename="t\\x.exe", share=""),
    smb(12, "IOCTL", dcerpc={"request": "REQUEST", "opnum": 12, "interfaces": SVCCTL}),
    event(13, 7, 49_667, "dcerpc", {"request": "BIND", "interfaces": DRSUAPI}),
    event(13, 7, 49_667, "dcerpc", {"request": "REQUEST", "req": {"opnum": 3}}),
    event(16, 9, 3389, "rdp", {"event_type": "initial_request", "cookie": "joe"}, True),
    event(17, 11, 21, "ftp", {"command": "USER", "command_data": "kim"}),
    event(18, 11, 21, "ftp", {"command": "PASS", "command_data": SECRET,
                              "completion_code": ["230"]}),
    event(22, 13, 67, "dhcp", {"dhcp_type": "ack", "assigned_ip": CLIENT, "routers": [SERVER],
                               "client_mac": "02:00:00:00:00:01", "hostname": "Laptop"}, True),
    event(30, 3, 80, "fileinfo", {"filename": SECRET, "magic": "PE32 executable", "tx_id": 0},
          True, app_proto="http", http=REQUEST),
    event(31, 6, 445, "fileinfo", {"filename": "t\\x.exe", "magic": "PE32+"}, app_proto="smb"),
]
# fmt: on


def as_text(events=EVENTS):
    return "".join(json.dumps(it) + "\n" for it in events)
