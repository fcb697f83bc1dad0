"""The clients: PutGet, Publish and Subscribe."""
