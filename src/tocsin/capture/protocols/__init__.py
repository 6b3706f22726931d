"""Parsers that turn the heads of messages into events, one for each family of protocols."""
