"""Keeps traffic that was given twice from being counted twice."""
