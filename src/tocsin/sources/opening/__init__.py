"""Opens inputs as streams of decompressed bytes, or as tables."""
