"""What the user has said about the site. `settings_file` reads it from TOML."""

from dataclasses import dataclass, field

from tocsin.intel.index import Intel
from tocsin.records.address import Prefix
from tocsin.triage.allow_list import Allowance
from tocsin.verdict.tuning import Tuning


@dataclass(frozen=True)
class Settings:
    home: tuple[Prefix, ...] = ()
    allow: tuple[Allowance, ...] = ()
    intel: Intel = field(default_factory=Intel)  # The watchlist, and the feeds of `--intel`.
    tuning: Tuning = field(default_factory=Tuning)
