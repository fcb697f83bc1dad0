"""What all routes share: reading requests, checking who sent them, and writing responses."""
