"""Choosing packets and writing them to a capture. Detection does not come this way."""
