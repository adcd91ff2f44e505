"""Config text to messages: parsing and overrides."""
