"""The batch engine: our own threads, a batch at a time. docs/architecture.md gives its shape."""
