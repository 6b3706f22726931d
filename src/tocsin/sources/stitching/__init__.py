"""Joins one-way records, as routers and clouds log them, into two-way flows."""
