"""Threat hunting on a state directory: the host inventory, ranked views and SQL."""
