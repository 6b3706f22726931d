"""TCP reassembly, protocol detection, and cutting streams into application messages."""
