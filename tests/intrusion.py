"""A capture of the office with an intrusion that only the events show, and not the counters."""

from random import Random

from tests.capture import web
from tests.capture.lan import wire_formats as smb
from tests.capture.lan.dialogues import PROGRAM, SVCCTL, step
from tocsin.simulation.office import SERVER, WORKSTATIONS, add_routine, remote
from tocsin.simulation.packets import Endpoint, write_pcap
from tocsin.simulation.scenario import MORNING
from tocsin.simulation.wire import Wire

FIRST, SECOND, THIRD = WORKSTATIONS[:3]
ACCUSED = {
    ("malware", FIRST.address),
    ("lateral_movement", FIRST.address),
    ("malware", SECOND.address),
    ("web_attack", THIRD.address),
}
_AGENT = "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/120.0 Safari/537.36"


def write_intrusion(path):
    """One desk checks in over HTTP and installs a service on the next, which calls out over TLS."""
    start, wire = MORNING.timestamp(), Wire(Random(0))
    add_routine(wire, start, start + 600)
    gate = remote("198.18.1.1")
    post = web.request("/gate.php", _AGENT, method="POST", body=wire.random.randbytes(200))
    check_in = post.replace(b"example.org", gate.address.encode()), web.response(body=b"ok")
    for second in (60, 95, 420):
        wire.tcp(start + second, FIRST, Endpoint(gate, 80), [check_in])
    wire.tcp(start + 200, FIRST, Endpoint(SECOND, 445), _service_installation())
    hellos = web.records(web.client_hello(b"", alpn=())), _self_signed_flight()
    data = [(web.encrypted(up), web.encrypted(down)) for up, down in wire.opaque([(300, 900)] * 3)]
    wire.tcp(start + 260, SECOND, Endpoint(remote("198.19.2.2"), 8808), [hellos, *data])
    for number in range(30):
        target = f"/item?id={number}%27%20UNION%20SELECT%20password%20FROM%20users--"
        exchange = web.request(target), web.response(500)
        wire.tcp(start + 300 + 4 * number, THIRD, Endpoint(SERVER, 80), [exchange])
    write_pcap(path, wire.frames)
    return path


def accused(incidents):
    return {(it.kind, it.sources[0]) for it in incidents if it.severity != "low"}


def _self_signed_flight():
    return web.server_flight(web.certificate("CN=Server", "CN=Server"))


def _service_installation():
    return [
        step(1, 1, smb.session_setup(smb.spnego(smb.ntlm("bob")))),
        step(3, 2, smb.tree_connect("ADMIN$")),
        step(5, 3, smb.create("svc.exe"), smb.created(7)),
        step(9, 4, smb.write(7, PROGRAM)),
        step(3, 5, smb.tree_connect("IPC$"), tree=2),
        step(5, 6, smb.create("svcctl"), smb.created(8), tree=2),
        step(9, 7, smb.write(8, smb.bind(SVCCTL)), tree=2),
        step(11, 8, smb.transceive(8, smb.call(12)), tree=2),
        step(11, 9, smb.transceive(8, smb.call(19)), tree=2),
    ]
