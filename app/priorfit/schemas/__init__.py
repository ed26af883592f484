"""The requests and replies."""
