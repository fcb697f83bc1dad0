"""Shows events in another context. Proxies compile a lens to plain data, so peers need no Pint."""
