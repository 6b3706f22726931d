"""Parsers from application messages to events, one for each family of protocols."""
