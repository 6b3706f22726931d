"""Sets up two domain controllers, a file server, SSH servers and their accounts."""

from benchmarks.domain_lab.network import ADDRESSES, DOMAIN, Host

REALM, BASE = DOMAIN.upper(), "DC=lab,DC=example"
PASSWORD = "Lab-only-7391"  # Of every account. They exist only while the lab runs.
USERS = ("ana", "ben", "chen", "dara", "eli")  # Of ws1 to ws5.
STAFF = tuple(f"staff{n}" for n in range(1, 13))
SERVICES = {"svc-sql": "MSSQLSvc/app:1433", "svc-web": "HTTP/app", "svc-backup": "backup/files"}

_KRB5 = f"""[libdefaults]
default_realm = {REALM}
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1
default_ccache_name = /run/tickets
[realms]
{REALM} = {{
kdc = dc1.{DOMAIN}
}}
"""
_MEMBER = f"[global]\nworkgroup = LAB\nrealm = {REALM}\nsecurity = ads\n"
_FILE_SERVER = """idmap config * : range = 10000-99999
load printers = no
server smb encrypt = off
[team]
path = /srv/team
read only = no
[C$]
path = /srv/c
read only = no
[ADMIN$]
path = /srv/c/Windows
read only = no
"""
_CONTROLLER = (
    "--option='vfs objects = dfs_samba4 acl_xattr xattr_tdb' --option='interfaces = lo wire' "
    "--option='prefork children = 1'"
)
_ACCOUNTS = f"""
from samba.auth import system_session
from samba.param import LoadParm
from samba.samdb import SamDB
settings = LoadParm(); settings.load_default()
db = SamDB(session_info=system_session(), lp=settings)
for name in {(*USERS, *STAFF, *SERVICES, "ops")}:
    db.newuser(name, "{PASSWORD}")
db.add_remove_group_members("Domain Admins", ["ops"])
for name, service in {SERVICES}.items():
    db.modify_ldif(f"dn: CN={{name}},CN=Users,{BASE}\\nchangetype: modify\\n"
                   f"add: servicePrincipalName\\nservicePrincipalName: {{service}}\\n")
"""


def set_up(hosts: dict[str, Host]) -> None:
    for host in hosts.values():
        host.write("/run/krb5.conf", _KRB5)
    dc1, dc2, files = hosts["dc1"], hosts["dc2"], hosts["files"]
    administrator = f"-U Administrator%{PASSWORD}"
    dc1.write("/run/accounts.py", _ACCOUNTS)
    dc1.run(
        f"samba-tool domain provision --realm {REALM} --domain LAB --adminpass {PASSWORD} "
        f"--host-ip {ADDRESSES['dc1']} {_CONTROLLER}\n"
        # It would forward DNS to itself. Like Windows, it is to take simple LDAP binds.
        "sed -i 's/dns forwarder.*/ldap server require strong auth = no\\n"
        "server smb encrypt = off/' /etc/samba/smb.conf\n"
        f"/usr/bin/python3 /run/accounts.py; samba; {_await('dc1', 389)}; {_await('dc1', 445)}",
        seconds=900,
    )
    for name in ADDRESSES.keys() - {"dc1", "dc2"}:
        dc1.run(f"samba-tool dns add dc1 {DOMAIN} {name} A {ADDRESSES[name]} {administrator}")
        hosts[name].write("/etc/samba/smb.conf", _MEMBER + _FILE_SERVER * (name == "files"))
        hosts[name].run("mkdir -p /var/lib/samba/private /run/samba")
    dc2.run(  # This one still encrypts SMB for clients that ask.
        f"samba-tool domain join {DOMAIN} DC --server dc1.{DOMAIN} {administrator} {_CONTROLLER}\n"
        f"samba; {_await('dc2', 389)}",
        seconds=900,
    )
    files.replace(
        "/etc/nsswitch.conf", "passwd: files winbind\ngroup: files winbind\nhosts: files dns\n"
    )
    files.run(
        "mkdir -p /srv/team /srv/c/Windows/Temp; seq 40000 > /srv/team/plan.txt\n"
        f"chmod -R a+rwX /srv; net ads join --no-dns-updates -S dc1.{DOMAIN} {administrator}\n"
        f"winbindd; smbd; {_await('files', 445)}"
    )
    for name in ("app", "ws1", "ws2"):
        _serve_ssh(hosts[name])


def _await(host: str, port: int) -> str:
    return f"until (: </dev/tcp/{ADDRESSES[host]}/{port}) 2>/dev/null; do sleep 1; done"


def _serve_ssh(host: Host) -> None:
    accounts = ("root:x:0:0::/root:/bin/sh", "sshd:x:99:99::/run/sshd:/bin/false")
    host.replace("/etc/passwd", "\n".join((*accounts, "ops:x:1500:1500::/home/ops:/bin/sh\n")))
    host.replace("/etc/shadow", "")
    host.run(
        f'echo "ops:$(openssl passwd -6 {PASSWORD}):20000::::::" > /etc/shadow\n'
        "install -d -o ops /home/ops; mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f /run/key\n"
        "/usr/sbin/sshd -f /dev/null -h /run/key"
    )
