"""Models and counts by ID: served from memory, written through to SQL."""
