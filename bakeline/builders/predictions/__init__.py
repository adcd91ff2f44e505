"""What `results` does with a model's predictions."""
