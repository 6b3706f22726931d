"""Attacks on web servers: hostile requests, scanners, web shells and password guessing."""
