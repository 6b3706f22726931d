"""From what a user names to streams of plain bytes, or to tables that have columns."""
