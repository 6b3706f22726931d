"""Defences against evasion and label poisoning. docs/robustness.md measures them."""
