import pytest

from tests.capture.frames import (
    CLIENT,
    SERVER,
    datagram,
    dhcp_request,
    dns,
    flows,
    in_turn,
    pcap,
    pieces,
    read,
    sized,
    tcp,
    tls_hello,
    udp,
)

RESOLVER = (SERVER[0], 53)
REQUEST = b"GET / HTTP/1.1\r\nX-Host: no\r\nHOST:  Example.ORG:8080\r\n\r\n"


def segments(data, size, src=CLIENT, dst=SERVER, first=2**32 - 100):
    starts = range(0, len(data), size)
    return [tcp(src, dst, "A", data[at : at + size], (first + at) % 2**32) for at in starts]


def named(*packets):
    return flows(in_turn(*packets), "service", "server_name")


def queries(packets, *columns):
    return read(pcap(packets))[0].queries.select(columns).rows()


@pytest.mark.parametrize(
    ("padding", "record_size", "segment_size"),
    [(0, 9999, 1460), (1700, 9999, 1460), (9000, 9999, 536), (0, 9999, 1), (300, 7, 50)],
)
def test_a_tls_hello_may_span_segments_and_records(padding, record_size, segment_size):
    hello = tls_hello(b"Example.org", padding, record_size)
    assert named(*segments(hello, segment_size)) == [("ssl", "example.org")]


def test_a_repeated_segment_does_not_garble_a_hello():
    first, second = segments(tls_hello(b"example.org", 1700), 1460)
    assert named(first, first, second) == [("ssl", "example.org")]


def test_a_hello_without_a_name_or_cut_short_gives_none():
    assert named(*segments(tls_hello(b"") + tls_hello(b"later.org"), 1460)) == [("ssl", None)]
    assert named(*segments(tls_hello(b"example.org")[:-2], 1460)) == [("ssl", None)]


def test_a_hello_after_starttls():
    greeting = tcp(SERVER, CLIENT, "A", b"220 ready\r\n"), tcp(CLIENT, SERVER, "A", b"STARTTLS\r\n")
    hello = segments(tls_hello(b"mail.org"), 1460, first=10)
    assert named(*greeting, *hello) == [("ssl", "mail.org")]


@pytest.mark.parametrize("size", [7, 30, 1460])
def test_the_http_host_may_span_segments(size):
    assert named(*segments(REQUEST, size)) == [("http", "example.org")]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"GET / HTTP/1.1\r\nHost: [::1]:80\r\n\r\n", ("http", "[::1]")),
        (b"POST / HTTP/1.0\r\n\r\nx\nHost: body\r\n", ("http", None)),
        (b"OPTIONS sip:a SIP/2.0\r\nHost: no\r\n", ("sip", None)),
        (b"GET /info RTSP/1.0\r\nHost: no\r\n", (None, None)),
        (b"SSH-2.0-x\r\n", ("ssh", None)),
    ],
)
def test_services_by_content(data, expected):
    assert named(tcp(CLIENT, SERVER, "A", data)) == [expected]


def test_a_port_names_a_service_only_if_data_was_sent():
    assert named(tcp(CLIENT, (SERVER[0], 21), "S")) == [(None, None)]
    assert named(tcp((SERVER[0], 21), CLIENT, "A", b"220 hello\r\n")) == [("ftp", None)]


def test_each_query_gets_its_own_response():
    answers = [(5, b"\1x\0"), (1, bytes([192, 0, 2, 7])), (28, bytes(15) + b"\1")]
    packets = in_turn(
        udp(CLIENT, RESOLVER, dns(b"One.org", 1)),
        udp(CLIENT, RESOLVER, dns(b"two.org", 2, query_type=16)),
        udp(CLIENT, RESOLVER, dns(b"three.org", 3)),
        udp(RESOLVER, CLIENT, dns(b"two.org", 2, answers=[], code=3)),
        udp(RESOLVER, (CLIENT[0], 1234), dns(b"three.org", 3, answers=[])),
        udp(RESOLVER, CLIENT, dns(b"One.org", 1, answers=answers)),
    )
    records, _ = read(pcap(packets))
    assert records.queries.drop("time", "src_port", "transport", "answers").rows() == [
        (CLIENT[0], *RESOLVER, "one.org", 1, 0, 23),
        (CLIENT[0], *RESOLVER, "two.org", 16, 3, 0),
        (CLIENT[0], *RESOLVER, "three.org", 1, None, None),
    ]
    assert records.host_names.drop("time").rows() == [
        ("192.0.2.7", "one.org", "dns"),
        ("::1", "one.org", "dns"),
    ]
    assert records.flows.select("service", "server_name").row(0) == ("dns", "one.org")


def test_answers_are_spelled_as_text():
    answers = [(5, b"\1X\xc0\x0c"), (1, b"\1\2\3\4"), (28, bytes(15) + b"\1"), (16, b"\3a\nB")]
    asked = [udp(CLIENT, RESOLVER, dns(b"%d.org" % n, n)) for n in range(3)]
    answered = [
        udp(RESOLVER, CLIENT, dns(b"%d.org" % n, n, answers=it))
        for n, it in ((1, []), (0, answers))
    ]
    assert queries(in_turn(*asked, *answered), "transport", "answers") == [
        ("udp", "x.0.org,1.2.3.4,::1,a?B"),
        ("udp", ""),
        ("udp", None),
    ]


def test_answers_stay_with_their_queries_while_the_spool_is_emptied():
    packets = []
    for burst in range(0, 24_000, 1000):
        numbers = range(burst, burst + 1000)
        packets += [udp(CLIENT, RESOLVER, dns(b"a.org", n)) for n in numbers]
        packets += [
            udp(RESOLVER, CLIENT, dns(b"a.org", n, answers=[(16, sized(1, b"%d" % n))]))
            for n in reversed(numbers)
        ]
    found = queries([(n / 1000, packet) for n, packet in enumerate(packets)], "answers")
    assert found == [(str(n),) for n in range(24_000)]


def test_many_queries_in_one_flow_are_all_matched():
    packets = []
    for burst in range(0, 20_000, 1000):
        numbers = range(burst, burst + 1000)
        packets += [udp(CLIENT, RESOLVER, dns(b"%d.org" % n, n)) for n in numbers]
        packets += [
            udp(RESOLVER, CLIENT, dns(b"%d.org" % n, n, answers=[], code=n % 5)) for n in numbers
        ]
    found = queries(
        [(n / 1000, packet) for n, packet in enumerate(packets)], "name", "response_code"
    )
    assert found == [(f"{n}.org", n % 5) for n in range(20_000)]


@pytest.mark.parametrize("cuts", [(), (2,), (25,), (2, 25, 27), (1,)])
def test_dns_over_tcp(cuts):
    stream = sized(2, dns(b"a.org", 1)) + sized(2, dns(b"b.org", 2))
    bounds = zip((0, *cuts), (*cuts, len(stream)), strict=True)
    asking = [tcp(CLIENT, RESOLVER, "A", stream[start:end], start) for start, end in bounds]
    long = sized(2, dns(b"a.org", 1, answers=[(16, bytes(3000))]))
    answering = segments(
        long + sized(2, dns(b"b.org", 2, answers=[], code=3)), 1460, RESOLVER, CLIENT
    )
    packets = in_turn(*asking, asking[-1], *answering)
    assert queries(packets, "name", "response_code", "answer_bytes") == [
        ("a.org", 0, 3000),
        ("b.org", 3, 0),
    ]


def test_a_fragmented_response_is_matched_and_its_size_unknown():
    response = datagram(RESOLVER, CLIENT, dns(b"a.org", answers=[(16, bytes(900))] * 3))
    packets = in_turn(
        udp(CLIENT, RESOLVER, dns(b"a.org")), *pieces(SERVER[0], CLIENT[0], 17, response, 1480)
    )
    assert queries(packets, "response_code", "answer_bytes") == [(0, None)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (b"", ""),
        (b"a\n\x1b.org", "a??.org"),
        ("é.local".encode(), "é.local"),
        (b"\xff.org", "\\xff.org"),
    ],
)
def test_odd_names_stay_one_printable_name(name, text):
    assert queries(in_turn(udp(CLIENT, RESOLVER, dns(name))), "name") == [(text,)]


def test_a_netbios_name_is_decoded():
    spelled = bytes(0x41 + half for byte in b"WPAD".ljust(15) + b"\0" for half in divmod(byte, 16))
    packets = in_turn(udp((CLIENT[0], 137), ("10.0.0.255", 137), dns(spelled)))
    assert queries(packets, "name", "dst_port") == [("wpad", 137)]


def test_a_name_that_points_to_itself_is_no_query():
    records, _ = read(pcap(in_turn(udp(CLIENT, RESOLVER, dns(b"")[:12] + b"\xc0\x0c\0\1\0\1"))))
    assert (records.flows.height, records.queries.height) == (1, 0)


def test_dhcp_names_a_host():
    request = udp(("0.0.0.0", 68), ("255.255.255.255", 67), dhcp_request(b"Laptop\0", "10.0.0.9"))
    records, _ = read(pcap(in_turn(request)))
    assert records.host_names.drop("time").rows() == [("10.0.0.9", "laptop", "dhcp")]
    assert records.flows["service"].to_list() == ["dhcp"]
