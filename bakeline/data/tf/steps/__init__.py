"""The graph forms of steps."""
