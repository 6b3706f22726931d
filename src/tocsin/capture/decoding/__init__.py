"""Frames to the headers of their innermost IP packets."""
