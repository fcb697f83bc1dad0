"""What a peer keeps on disk, in SQLite."""
