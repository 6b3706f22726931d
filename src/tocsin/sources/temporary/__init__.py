"""Spilling to temporary files, so that memory stays bounded."""
