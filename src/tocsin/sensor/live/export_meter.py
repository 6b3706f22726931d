"""Takes the flow meter's place where packets carry NetFlow, IPFIX or sFlow."""

from typing import Self

from tocsin.capture.packets import Block
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.live.unpaired_records import UnpairedRecords
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.netflow.stored import datagrams_in


class ExportMeter:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._decoder, self._unpaired = ExportDecoder(), UnpairedRecords(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._decoder.finish(self._tally)

    @property
    def evicted(self) -> int:
        return self._unpaired.released_early

    def feed(self, block: Block) -> list[Batch]:
        self._tally.read["packets"] += len(block.packets)
        return self._unpaired.add(
            self._decoder.decode(datagrams_in(block, self._tally), self._tally)
        )

    def advance(self, time: int) -> list[Batch]:
        """The records' own times end their flows, not those of the packets."""
        return self._unpaired.release()

    def snapshot(self) -> list[Batch]:
        return self._unpaired.preview()

    def finish(self) -> list[Batch]:
        return self._unpaired.drain()
