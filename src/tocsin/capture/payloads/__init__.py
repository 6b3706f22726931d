"""What is read from payloads: services, server names, DNS queries and host names."""
