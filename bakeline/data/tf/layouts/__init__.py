"""The graph forms of the record layouts."""
