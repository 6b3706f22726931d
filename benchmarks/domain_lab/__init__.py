"""A Samba domain in private network namespaces: its ordinary days, and attacks on it."""
