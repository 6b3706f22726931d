"""Recognises the protocol of a connection, and cuts its bytes into the heads of messages."""
