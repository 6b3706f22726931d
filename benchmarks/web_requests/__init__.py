"""Fits the model of HTTP requests."""
