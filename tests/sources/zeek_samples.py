"""A few rows of each of Zeek's logs, with a secret wherever one may stand."""

import json

SECRET = "Hunter2Xyzzy"
CLIENT, SERVER = "10.0.0.1", "10.0.0.2"
SUBJECT = "CN=*.shop.example,O=Shop\\, Inc.,C=US"


def row(second, uid, port, **fields):
    ends = {"id.orig_h": CLIENT, "id.orig_p": 50_000 + int(uid), "id.resp_h": SERVER}
    return {"ts": 1.7e9 + second, "uid": f"C{uid}", **ends, "id.resp_p": port, **fields}


def conn(second, uid, port, proto="tcp", **fields):
    counts = {"orig_pkts": 5, "orig_ip_bytes": 900, "resp_pkts": 5, "resp_ip_bytes": 900}
    return row(second, uid, port, proto=proto, duration=9.0, conn_state="SF", **counts) | fields


# fmt: off
LOGS = {
    "conn": [conn(0, 1, 443), conn(0, 3, 80), conn(0, 5, 88, "udp")],
    "dns": [row(0, 20, 53, proto="udp", trans_id=1, query="A.example", qtype=1, rcode=0,
                answers=["b.example", "192.0.2.1"])],
    "ssl": [
        row(1, 1, 443, version="TLSv12", server_name="WWW.shop.example", established=True,
            next_protocol="h2", cert_chain_fps=["aa", "bb"], ja3="0" * 32),
        row(2, 2, 443, version="TLSv13", server_name="q.example", established=True),
    ],
    "quic": [row(2, 2, 443, version="1", client_initial_dcid="01", server_name="q.example",
                 history="IS")],
    "x509": [{"ts": 1.7e9 - 5000, "fingerprint": "aa", "certificate.subject": SUBJECT,
              "certificate.issuer": "CN=CA", "certificate.not_valid_before": 1.6e9,
              "certificate.not_valid_after": 1.8e9, "san.dns": ["shop.example", "*.shop.example"]}],
    "http": [
        row(3, 3, 80, trans_depth=1, method="GET", host="Web.example:80", version="1.1",
            uri=f"/a.exe?token={SECRET}&q=' or 1=1", referrer=f"http://r.example/?s={SECRET}",
            user_agent="curl/8", request_body_len=0, response_body_len=9, status_code=401,
            username="bob", password=SECRET, cookie=SECRET,
            resp_mime_types=["application/x-dosexec"]),
        row(4, 3, 80, trans_depth=2, method="POST", uri="/", request_body_len=5,
            response_body_len=0),
    ],
    "sip": [row(4, 19, 5060, trans_depth=0, method="INVITE", uri="sip:a@b", call_id="1")],
    "ssh": [row(5, 4, 22, version=2, auth_success=True, auth_attempts=3, client="SSH-2.0-Go",
                server="SSH-2.0-OpenSSH")],
    "kerberos": [row(6, 5, 88, request_type="TGS", client="bob/LAB.EXAMPLE", service="cifs/fs",
                     success=True, cipher="rc4-hmac", auth_ticket=SECRET)],
    "ntlm": [row(7, 6, 445, username="eve", hostname="PC1", domainname="LAB", success=False)],
    "smb_mapping": [row(8, 6, 445, path="\\\\fs\\ADMIN$", share_type="DISK")],
    "smb_files": [
        row(9, 6, 445, action="SMB::FILE_OPEN", path="\\\\fs\\ADMIN$", name="t\\x.exe", size=0),
        row(11, 6, 445, action="SMB::FILE_RENAME", path="\\\\fs\\ADMIN$", name="b", prev_name="a"),
    ],
    "files": [
        {"ts": 1.7e9 + 10, "fuid": "F1", "tx_hosts": [CLIENT], "rx_hosts": [SERVER],
         "conn_uids": ["C6"], "source": "SMB", "mime_type": "application/x-dosexec",
         "filename": "t\\x.exe", "is_orig": True, "seen_bytes": 9, "md5": SECRET},
    ],
    "dce_rpc": [
        row(12, 6, 445, named_pipe="\\pipe\\svcctl", endpoint="svcctl", operation="CreateServiceW"),
        row(13, 7, 49_667, named_pipe="49667", endpoint="drsuapi", operation="DRSGetNCChanges"),
    ],
    "ldap": [row(14, 8, 389, message_id=1, opcode="bind simple", result="invalid credentials",
                 object="ann@lab.example", argument=SECRET)],
    "ldap_search": [row(15, 8, 389, message_id=2, scope="single", base_object="dc=lab",
                        result_count=3, filter=f"(&(cn=*)(userPassword={SECRET}))")],
    "rdp": [row(16, 9, 3389, cookie="LAB\\joe", result="encrypted", security_protocol="HYBRID")],
    "smtp": [row(17, 10, 25, trans_depth=1, helo="pc", subject=SECRET, last_reply="535 5.7.8 No")],
    "ftp": [
        row(18, 11, 21, user="kim", password=SECRET, command="PASV", reply_code=227),
        row(19, 11, 21, user="kim", password=SECRET, command="RETR", reply_code=226,
            arg=f"ftp://kim:{SECRET}@h/f"),
    ],
    "mysql": [
        row(20, 12, 3306, cmd="login", arg="root", success=False),
        row(21, 12, 3306, cmd="query", arg=f"SET PASSWORD = '{SECRET}'", success=True),
    ],
    "dhcp": [{"ts": 1.7e9 + 22, "uids": ["C13"], "server_addr": SERVER, "host_name": "Laptop",
              "mac": "02:00:00:00:00:01", "assigned_addr": CLIENT, "lease_time": 600.0,
              "msg_types": ["DISCOVER", "OFFER", "REQUEST", "ACK"]}],
    "notice": [
        {"ts": 1.7e9 + 23, "note": "Scan::Port_Scan", "msg": SECRET, "src": CLIENT},
        {"ts": 1.7e9 + 24, "note": "CaptureLoss::Too_Much_Loss", "msg": "lost"},
    ],
}
# fmt: on


def as_json(name, rows):
    return "".join(json.dumps(it) + "\n" for it in rows)


def as_tsv(name, rows, set_separator=","):
    def cell(value):
        if isinstance(value, list):
            return set_separator.join(map(cell, value))
        if isinstance(value, bool):
            return "FT"[value]
        return "-" if value is None else str(value).replace("\\", "\\\\")

    fields = list(dict.fromkeys(field for it in rows for field in it))
    lines = [["#set_separator", set_separator], ["#path", name], ["#fields", *fields]]
    lines += [[cell(it.get(field)) for field in fields] for it in rows]
    return "#separator \\x09\n" + "".join("\t".join(line) + "\n" for line in lines)


def write_logs(folder, write=as_tsv, logs=LOGS):
    folder.mkdir(exist_ok=True)
    for name, rows in logs.items():
        (folder / f"{name}.log").write_text(write(name, rows), encoding="utf-8")
    return folder
