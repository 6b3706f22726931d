"""Select packets and write them to a capture file. Detection does not use this package."""
