"""Foreground estimation."""
