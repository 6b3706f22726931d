"""Studies of the learned tiers on real traffic."""
