"""The server around the engine, and its clients."""
