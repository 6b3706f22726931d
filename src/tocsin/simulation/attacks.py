"""Simulated attacks on the office. Any can be combined.

Each is made by a host of its own, but for three that make one intrusion: `infection`, `spreading`
and `theft`.
"""

import base64
import string
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tocsin.simulation import packets, payloads, windows
from tocsin.simulation.office import (
    ROUTER,
    SERVER,
    WORKSTATIONS,
    look_up,
    regular_times,
    remote,
)
from tocsin.simulation.packets import Endpoint, Host
from tocsin.simulation.wire import Wire

_PATIENT_ZERO, _SECOND_VICTIM = WORKSTATIONS[11], WORKSTATIONS[9]


class Parties(NamedTuple):
    """The accused, and the hosts at the other end of their packets."""

    sources: list[Host]
    targets: list[Host]


class Attack(NamedTuple):
    kind: str  # Of the incident that it should raise.
    onset: float  # The share of the capture that passes before it starts.
    add: Callable[[Wire, float, float], Parties]  # Given its start and the capture's end.


def _port_scan(wire: Wire, start: float, end: float) -> Parties:
    scanner = WORKSTATIONS[0]
    for count, port in enumerate(wire.random.sample(range(1, 1025), 1024)):
        wire.syn(start + count * 0.004, scanner, Endpoint(SERVER, port), port in (22, 80, 445))
    return Parties([scanner], [SERVER])


def _sweep(wire: Wire, start: float, end: float) -> Parties:
    scanner = WORKSTATIONS[1]
    branch_office = [remote(f"192.168.2.{number}", delay=0.003) for number in range(1, 255)]
    for count, host in enumerate(branch_office):
        (is_open,) = wire.random.choices([None, False, True], [90, 7, 3])
        wire.syn(start + count * 0.05, scanner, Endpoint(host, 3389), is_open)
    return Parties([scanner], branch_office)


def _syn_flood(wire: Wire, start: float, end: float) -> Parties:
    flooder = remote("203.0.113.200")
    for count in range(15_000):
        wire.syn(start + count * 0.001, flooder, Endpoint(SERVER, 80), is_open=None)
    return Parties([flooder], [SERVER])


def _password_guessing(wire: Wire, start: float, end: float) -> Parties:
    guesser, time = WORKSTATIONS[2], start
    banners = b"SSH-2.0-client_1.0\r\n", b"SSH-2.0-server_1.0\r\n"
    key_exchange = [(1_100, 1_080), (48, 500), (60, 44)]
    for _ in range(150):
        guesses = [(wire.random.choice([84, 100]), 52)] * 3
        exchanges = [banners, *wire.opaque(key_exchange + guesses)]
        wire.tcp(time, guesser, Endpoint(SERVER, 22), exchanges, pause=0.3)
        time += wire.random.uniform(0.4, 0.8)
    return Parties([guesser], [SERVER])


def _check_ins(wire: Wire, start: float, end: float) -> Iterator[float]:
    """Once a minute, or more often if the capture would otherwise hold too few."""
    return regular_times(wire.random, start, end, min(60, (end - start) / 40), jitter=0.1)


def _beacon(wire: Wire, start: float, end: float) -> Parties:
    """Over TLS to a name, so that for its first hours it looks like any program that polls."""
    bot, controller = WORKSTATIONS[3], remote("198.51.100.201", "status.quietrelay.example", 0.06)
    for time in _check_ins(wire, look_up(wire, start, bot, controller), end):
        wire.tls(time, bot, controller, [(wire.random.randint(230, 250), 120)])
    return Parties([bot], [controller])


def _unnamed_beacon(wire: Wire, start: float, end: float) -> Parties:
    """Over HTTP, to an address that was never looked up."""
    bot, controller = WORKSTATIONS[10], remote("198.51.100.203", delay=0.05)
    exchange = payloads.http_request(controller.address, "/poll"), payloads.http_response(48)
    for time in _check_ins(wire, start, end):
        wire.tcp(time, bot, Endpoint(controller, 80), [exchange])
    return Parties([bot], [controller])


def _dns_tunnel(wire: Wire, start: float, end: float) -> Parties:
    bot, random, time = WORKSTATIONS[4], wire.random, start
    for _ in range(600):
        labels = [base64.b32encode(random.randbytes(35)).decode().lower() for _ in range(2)]
        answer = base64.b64encode(random.randbytes(random.randint(12, 150)))
        time = wire.dns(time, (bot, ROUTER), ".".join([*labels, "burrow.example"]), answer)
        time += random.uniform(0.02, 0.3)
    return Parties([bot], [ROUTER])


def _generated_domains(wire: Wire, start: float, end: float) -> Parties:
    """DGA look-ups. Under a reserved suffix they would pass for search-list misses."""
    bot, random, time = WORKSTATIONS[5], wire.random, start
    for _ in range(200):
        label = "".join(random.choices(string.ascii_lowercase, k=random.randint(12, 20)))
        time = wire.dns(time, (bot, ROUTER), f"{label}.com", None) + random.uniform(0.1, 0.8)
    return Parties([bot], [ROUTER])


def _exfiltration(wire: Wire, start: float, end: float) -> Parties:
    thief, drop = WORKSTATIONS[6], remote("192.0.2.202", "upload.deaddrop.example")
    wire.tls(look_up(wire, start, thief, drop), thief, drop, [(2_000_000, 200)] * 30, pause=0.5)
    return Parties([thief], [drop])


def _arp_spoofing(wire: Wire, start: float, end: float) -> Parties:
    spoofer, victim = WORKSTATIONS[7], WORKSTATIONS[9]
    wire.arp(start, spoofer, victim)
    wire.arp(start + 0.01, spoofer, ROUTER)
    for time in regular_times(wire.random, start + 1, min(end, start + 300), 2, jitter=0.01):
        for claimed, deceived in ((ROUTER, victim), (victim, ROUTER)):
            impostor = replace(claimed, mac=spoofer.mac)
            wire.send(time, packets.arp(impostor, deceived, is_reply=True))
    return Parties([spoofer], [ROUTER, victim])


def _neighbour_logins(wire: Wire, start: float, end: float) -> Parties:
    """Every login succeeds, and they are few: only the host's own past makes them odd."""
    intruder, random, time = WORKSTATIONS[8], wire.random, start
    neighbours = random.sample([host for host in WORKSTATIONS if host != intruder], 6)
    for neighbour in neighbours:
        wire.arp(time, intruder, neighbour)
        for port in (445, 3389):
            sizes = [(random.randint(200, 9_000), random.randint(100, 3_000)) for _ in range(8)]
            time = wire.tcp(time + 1, intruder, Endpoint(neighbour, port), wire.opaque(sizes), 0.5)
        time += random.uniform(0, (end - start) / 10)
    return Parties([intruder], neighbours)


def _infection(wire: Wire, start: float, end: float) -> Parties:
    """A program is fetched from a bare address, and then asks the same server for orders."""
    bot, controller = _PATIENT_ZERO, remote("203.0.113.204", delay=0.07)
    server, random = Endpoint(controller, 8080), wire.random
    host = f"{controller.address}:{server.port}"
    download = payloads.http_request(host, "/invoice.exe"), payloads.http_file(windows.PROGRAM)
    fetched = wire.tcp(start, bot, server, [download])
    for time in _check_ins(wire, fetched + 5, end):
        report = payloads.http_post(host, "/tasks", random.randbytes(160))
        wire.tcp(time, bot, server, [(report, payloads.http_file(random.randbytes(48)))])
    return Parties([bot], [controller])


def _spreading(wire: Wire, start: float, end: float) -> Parties:
    """With the help desk's account, the program is copied to a neighbour and run as a service."""
    bot, neighbour = _PATIENT_ZERO, _SECOND_VICTIM
    session = windows.Session(wire.random, neighbour.name)
    exchanges = [
        *session.log_in("OFFICE", "helpdesk", bot.name.upper()),
        *session.copy_program("updater.exe"),
        *session.run_service(),
    ]
    wire.arp(start, bot, neighbour)
    wire.tcp(start + 0.001, bot, Endpoint(neighbour, 445), exchanges, pause=0.1)
    return Parties([bot], [neighbour])


def _theft(wire: Wire, start: float, end: float) -> Parties:
    thief, drop = _SECOND_VICTIM, remote("192.0.2.205", delay=0.04)
    wire.tcp(start, thief, Endpoint(drop, 8443), wire.opaque([(2_000_000, 40)] * 4), pause=2)
    return Parties([thief], [drop])


ATTACKS = {
    "port_scan": Attack("scan", 0.30, _port_scan),
    "sweep": Attack("scan", 0.35, _sweep),
    "syn_flood": Attack("flood", 0.70, _syn_flood),
    "password_guessing": Attack("brute_force", 0.45, _password_guessing),
    "beacon": Attack("beacon", 0.05, _beacon),
    "unnamed_beacon": Attack("beacon", 0.10, _unnamed_beacon),
    "dns_tunnel": Attack("dns_tunnel", 0.55, _dns_tunnel),
    "generated_domains": Attack("dga", 0.20, _generated_domains),
    "exfiltration": Attack("exfiltration", 0.75, _exfiltration),
    "arp_spoofing": Attack("arp_spoofing", 0.60, _arp_spoofing),
    "neighbour_logins": Attack("anomaly", 0.85, _neighbour_logins),
    "infection": Attack("beacon", 0.15, _infection),
    "spreading": Attack("lateral_movement", 0.40, _spreading),
    "theft": Attack("exfiltration", 0.50, _theft),
}
