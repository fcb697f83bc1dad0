"""Bridges, which forward events between clouds and brokers through the adapters in `adapter`."""
