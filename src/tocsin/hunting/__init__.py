"""What an analyst asks after an incident: hosts, ranked views and SQL over a state directory."""
