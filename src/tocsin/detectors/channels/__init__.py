"""Command and control (C2). A channel is one client's traffic to one server and port.

Each module measures one aspect of a channel and declares its signals. One scorecard sums them.
"""
