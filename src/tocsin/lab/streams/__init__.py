"""`tocsin lab drift`: online learning under concept drift, with few and delayed labels."""
