"""Config schemas and the modules generated from them by `make protos`."""
