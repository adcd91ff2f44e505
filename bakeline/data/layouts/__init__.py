"""Record layouts: how an example is stored in a TFRecord."""
