"""Collects the names that DHCP and DNS give to hosts."""

from tocsin.capture.shard import MAX_SPOOLED
from tocsin.capture.wire import Row
from tocsin.compilation import subroutine

FROM_DHCP, FROM_DNS = range(2)


@subroutine
def has_room(names: Row) -> bool:
    """If so, a name may be written to `names.text` at `text_used`, and then kept with `keep`."""
    return bool(names.count < len(names.time))


@subroutine
def keep(shard: Row, length: int, time: int, address: tuple[int, int], origin: int) -> None:
    names = shard.host_names
    row = names.count
    names.time[row], names.origin[row] = time, origin
    names.high[row], names.low[row] = address
    names.text[names.text_used + length] = 0x0A
    names.text_used += length + 1
    names.count += 1
    shard.is_full |= names.count >= MAX_SPOOLED
