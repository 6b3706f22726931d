"""Counts of what a run read, and of what it skipped, by reason."""

from collections import Counter
from dataclasses import dataclass, field

MAX_UNREADABLE_SHARE = 0.25  # Beyond this, a verdict speaks of too little of the input.
# Prefixes of the reasons that mean unreadable, as opposed to duplicate or irrelevant.
UNREADABLE = (
    "bad_", "damaged_", "truncated_", "unreadable_", "overlong_", "impossible_",
    "unknown_link_type", "set_without_template",
)  # fmt: skip


@dataclass
class Tally:
    read: Counter[str] = field(default_factory=Counter)  # By plural noun: "packets", "flows".
    formats: Counter[str] = field(default_factory=Counter)  # Files, by format.
    skipped: Counter[str] = field(default_factory=Counter)  # By reason: "truncated_tcp_header".
    first_skipped_at: dict[str, str] = field(default_factory=dict)  # "conn.log, line 4,112"
    warnings: list[str] = field(default_factory=list)  # Whole sentences.

    def skip(self, reason: str, count: int = 1, where: str | None = None) -> None:
        if count:
            self.skipped[reason] += count
            if where:
                self.first_skipped_at.setdefault(reason, where)

    def warn(self, sentence: str) -> None:
        if sentence not in self.warnings:
            self.warnings.append(sentence)

    @property
    def unreadable(self) -> int:
        """The skipped records that could not be read."""
        return sum(n for reason, n in self.skipped.items() if reason.startswith(UNREADABLE))

    @property
    def damage(self) -> str | None:
        """A warning, if so much was unreadable that no verdict covers the input."""
        duplicates = sum(n for reason, n in self.skipped.items() if reason.startswith("repeated_"))
        # Packets and lines include the unreadable ones, and flows are made of flow records.
        raw = self.read["packets"] + self.read["lines"] + self.read["datagrams"]
        records = self.read["flow records"] or self.read.total() - raw
        total = max(raw, records + duplicates + self.unreadable)
        # One record is no sign of more: a log that is still being written ends in half a line.
        if self.unreadable > max(1, MAX_UNREADABLE_SHARE * total):
            return f"{self.unreadable / total:.0%} of the input was unreadable."
        # Nothing tells how much came after the break in a compressed file.
        broken = self.skipped["damaged_archive"]
        if broken > MAX_UNREADABLE_SHARE * self.formats.total():
            return f"{_counted(broken, 'compressed files')} could not be read to the end."
        return None

    def sentence(self) -> str:
        """The line with which every run ends."""
        read = ", ".join(_counted(count, noun) for noun, count in self.read.items() if count)
        files = ", ".join(_counted(n, f"{name} files") for name, n in sorted(self.formats.items()))
        skipped = "; ".join(
            f"{reason}: {count:,}"
            + (f" (first at {where})" if (where := self.first_skipped_at.get(reason)) else "")
            for reason, count in sorted(self.skipped.items())
        )
        origin = f" from {files}" if files else ""
        return f"Read {read or 'nothing'}{origin}. Skipped {skipped or 'nothing'}."


def _counted(count: int, plural: str) -> str:
    if count != 1:
        return f"{count:,} {plural}"
    return "1 " + (plural[:-3] + "y" if plural.endswith("ies") else plural.removesuffix("s"))
