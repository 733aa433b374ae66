"""From tiles to features: encoder records, the runtime and the cache."""
