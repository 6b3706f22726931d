"""Events: single things said on a connection. Each type is declared once, in a file here."""
