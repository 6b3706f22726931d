"""Seeded traffic of every kind, and ways to damage it."""

from random import Random

from tests.capture import frames, web
from tests.capture.encapsulations import ENCAPSULATIONS
from tests.capture.frames import dialogue, dns, in_turn, sized, tcp, udp


def conversation(random, start):
    network = random.choice(["10.0.0.", "2001:db8::"])
    client = (f"{network}{random.randint(1, 40)}", random.randint(1024, 65535))
    host = f"{network}{random.randint(100, 103)}"
    name, resolver = b"host%d.example.org" % random.randrange(50), (host, 53)
    answer = dns(name, answers=[(1, random.randbytes(4)), (28, random.randbytes(16))])
    hello = frames.tls_hello(name, 60, 100)
    parts = frames.pieces(
        client[0], host, 17, frames.datagram(client, (host, 9), bytes(60)), 24, client[1]
    )
    script = " ".join(random.choices([">S", "<SA", ">AD", "<AD", ">FA", "<FA", "<R"], k=8))
    kinds = [
        [udp(client, resolver, dns(name)), udp(resolver, client, answer)],
        [
            tcp(client, resolver, "A", sized(2, dns(name))),
            tcp(resolver, client, "A", sized(2, answer)),
        ],
        [tcp(client, (host, 443), "A", hello[:90]), tcp(client, (host, 443), "A", hello[90:], 90)],
        [tcp(client, (host, 80), "A", b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % name)],
        [udp((client[0], 68), (host, 67), frames.dhcp_request(name, "10.0.0.1"))],
        [udp((client[0], 137), (host, 137), dns(b"A" * 32))],
        [udp((host, 500), (client[0], 500)), udp((client[0], 500), (host, 500))],
        [frames.icmp(client[0], host, 128 if ":" in host else 8, data=random.randbytes(30))],
        random.sample(parts, random.randint(1, len(parts))),
    ]
    if random.random() < 0.3:
        return dialogue(script, client, (host, 22), start, step=random.choice([0.01, 4, 70]))
    return in_turn(*random.choice(kinds), start=start)


def traffic(seed, conversations, seconds=600):
    random = Random(seed)
    starts = [random.uniform(0, seconds) for _ in range(conversations)]
    return sorted(packet for start in starts for packet in conversation(random, start))


def mutated(random, data, edits):
    data = bytearray(data)
    for _ in range(edits):
        at = random.randrange(len(data) + 1)
        edge = random.choice([b"\0", b"\xff", b"\xc0", b"\0\0\0\0", b"\xff\xff\xff\xff", b"\1"])
        new = random.choice([edge, random.randbytes(1), random.randbytes(4)])
        data[at : at + random.choice([len(new)] * 6 + [0, 8])] = new
    return bytes(data)


def _endpoints(random):
    client = f"10.2.0.{random.randint(1, 200)}", random.randint(1024, 65535)
    return client, (f"198.51.100.{random.randint(1, 200)}", random.choice([80, 443, 8080]))


def visits(seed, count, seconds=600):
    """Short connections of HTTP and TLS."""
    random = Random(seed)
    return sorted(
        packet
        for start in [random.uniform(0, seconds) for _ in range(count)]
        for packet in in_turn(*web.visit(random, *_endpoints(random)), start=start)
    )


def _scripts(random):
    """What the client and the server say in turn, for each kind of framing."""
    hello, body = web.records(web.client_hello(random=random), 300), random.randbytes(2000)
    chunks = web.response(200, "Transfer-Encoding: chunked", body=None) + web.chunked(b"MZ", body)
    login = web.request("/?a=b", "Authorization: Basic YTpi", method="POST", body=b"<?php")
    smb = sized(4, b"\xfeSMB\x40\0" + bytes(200))
    return [
        [hello, web.server_flight(web.certificate(names=("a.org",)))],
        [login, chunks, web.request(), web.response(body=None) + body],
        [web.request() * 3, web.response(100) + web.response(body=body) * 2],
        [web.request("a:1", method="CONNECT"), web.response(body=None), hello, web.server_flight()],
        [b"", b"220 a\r\n", b"EHLO b\r\nSTARTTLS\r\n", b"250 c\r\n", hello],
        [b"SSH-2.0-a\r\n" + sized(4, b"\4\x15" + bytes(9)) + body] * 4,
        [smb * 2, smb + sized(4, b"\xfdSMB" + body)],
        [b"\x30\x0c\2\1\1\x60\7\2\1\3\4\0\x80\0" + sized(4, body), b"\x30\x82" + sized(2, body)],
        [b"\0\0\0\x08\x04\xd2\x16\x2f", b"N", b"\0\0\0\x0c\0\3\0\0user", b"R\0\0\0\4"],
    ]


def hostile_messages(seed, count, seconds=600):
    """Sound packets, some cut, lost, repeated or out of order, that carry damaged messages."""
    random, timed = Random(seed), []
    scripts = _scripts(random)
    for _ in range(count):
        client, server = _endpoints(random)
        if random.random() < 0.1:
            said = mutated(random, web.crypto_frame(0, web.client_hello()), random.randrange(4))
            packets = [
                udp(client, server, mutated(random, web.quic_initial(said), it)) for it in (1, 0)
            ]
        else:
            turns = [
                mutated(random, it, random.choice([0, 0, 1, 8])) for it in random.choice(scripts)
            ]
            size, opens = random.choice([40, 300, 1460, 1460, 9000]), random.random() < 0.8
            packets = web.connection(*turns, size=size, client=client, server=server, opens=opens)
        for _ in range(random.choice([0, 0, 1, 5])):
            packet = packets.pop(random.randrange(len(packets)))
            cut = packet[: random.randint(40, max(len(packet), 40))]
            for copy in random.choice([[packet], [cut], [cut, packet], [] if packets else [cut]]):
                packets.insert(random.randint(0, len(packets)), copy)
        timed += in_turn(*packets, start=random.uniform(0, seconds))
    return sorted(timed)


def hostile_frames(seed, conversations):
    """A link type and frames for it, most of them damaged or cut, at times that jump about."""
    random = Random(seed)
    link_type, wrap = random.choice(list(ENCAPSULATIONS.values()))
    packets = [(time, wrap(packet)) for time, packet in traffic(seed, conversations)]
    packets += in_turn(frames.arp(1, "10.0.0.1", "10.0.0.2")) * 5
    damaged = []
    for time, frame in packets:
        frame = mutated(random, frame, random.choice([0, 1, 1, 2, 8]))
        frame = frame[: random.randint(1, len(frame))] if random.random() < 0.3 else frame
        damaged.append((random.uniform(-1e9, 2e9) if random.random() < 0.02 else time, frame))
    return link_type, damaged


def hostile_file(seed):
    random = Random(seed)
    sections = [
        random.choice([frames.pcap, frames.pcapng])(traffic(seed, 8), order=random.choice("<>"))
        for _ in range(2)
    ]
    content = b"".join(sections)
    return content[:4] + mutated(random, content[4:], random.choice([1, 3, 30]))
