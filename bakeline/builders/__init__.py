"""Config messages to plans and datasets. The only layer that reads config messages."""
