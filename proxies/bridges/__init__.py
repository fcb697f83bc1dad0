"""Bridges: processes that forward events from a cloud or a broker to another one.

Start with `pump`, the loop that moves batches, and `adapter`, the interface that it asks of its two
ends. A cloud is read by `cloud_inlet` and fed by `clouds`. The MQTT and NATS adapters share
`brokers` (URLs and logins), `topics` and `messages` (a message as an event, and back).
"""
