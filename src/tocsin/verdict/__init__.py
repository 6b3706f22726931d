"""From measurements to a verdict: signals, their weights, and what can be tuned."""
