"""Walks ASN.1 in the basic encoding, as Kerberos and LDAP use it."""

from tocsin.capture.protocols.fields import byte
from tocsin.capture.wire import Bytes
from tocsin.compilation import subroutine

INTEGER, SEQUENCE = 0x02, 0x30
ABSENT = -1

# An element is a tag and the bounds of its content. The end may lie beyond a message that is cut.
Element = tuple[int, int, int]


@subroutine
def element(message: Bytes, at: int, end: int) -> Element:
    """The element that begins at `at`. Its tag is ABSENT unless it fits before `end`."""
    length, start = byte(message, at + 1), at + 2
    if length & 0x80:
        digits, length = length & 0x7F, 0
        if not 1 <= digits <= 4:
            return ABSENT, end, end
        for _ in range(digits):
            length, start = length << 8 | byte(message, start), start + 1
    if start > len(message) or start + length > end:
        return ABSENT, end, end
    return byte(message, at), start, start + length


@subroutine
def first(message: Bytes, parent: Element) -> Element:
    return element(message, parent[1], parent[2])


@subroutine
def following(message: Bytes, sibling: Element, parent: Element) -> Element:
    return element(message, sibling[2], parent[2])


@subroutine
def field(message: Bytes, sequence: Element, number: int) -> Element:
    """What a sequence holds under an explicit tag."""
    child = first(message, sequence)
    while child[0] != ABSENT and child[0] != 0xA0 | number:
        child = following(message, child, sequence)
    return first(message, child)


@subroutine
def integer(message: Bytes, number: Element) -> int:
    """Signed. 0 if it is absent or longer than any that these protocols use."""
    _, start, end = number
    if not 0 < end - start <= 5:
        return 0
    value = -(byte(message, start) >> 7)
    for at in range(start, end):
        value = value << 8 | byte(message, at)
    return value
