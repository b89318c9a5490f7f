"""The tagging page."""
