"""Command and control: one scorecard for every channel, a client's traffic to one server and port.

Each file here measures one side of a channel, and declares the signals that read it.
"""
