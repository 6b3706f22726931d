"""Deduplication of traffic that the inputs hold more than once."""
