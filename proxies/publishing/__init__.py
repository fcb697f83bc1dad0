"""The machinery of the Publish proxy: numbering, batching and resending publications."""
