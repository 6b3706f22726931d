"""What an intruder does with the network's own protocols."""
