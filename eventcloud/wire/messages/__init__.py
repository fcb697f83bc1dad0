"""What clients ask of their entry peer, which passes each request on to the zones it concerns.

Zones trust a field named `grant`. The entry peer sets it to what the client's token allows,
whatever the client sent. Each request also has a rule in `peers.access.rights`.
"""
