"""Scoring under homomorphic encryption (CKKS). docs/private-scoring.md says who learns what."""

from tocsin.private.client import decrypt, encrypt, make_key
from tocsin.private.server import score, write_form

__all__ = ["decrypt", "encrypt", "make_key", "score", "write_form"]
