"""Live feeds and file formats, translated into events."""
