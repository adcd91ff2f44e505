"""Image entropy, a measure of focus."""
