"""Finding a cloud and staying connected to it, and running calls for blocking or async callers."""
