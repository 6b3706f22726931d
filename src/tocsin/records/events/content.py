"""What the first bytes of a body or a file show it to be, whatever it is declared as."""

import polars as pl

CONTENTS = (
    "program", "script", "archive", "document", "serialized", "html", "media", "text", "binary",
)  # fmt: skip
CONTENT = pl.Enum(CONTENTS)
