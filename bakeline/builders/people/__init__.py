"""Dict configs to person datasets."""
