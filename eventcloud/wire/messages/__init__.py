"""What clients ask of their entry peer, which passes each request on to the zones it concerns.

Zones trust a field named `grant`. The entry peer sets it to what the client's token allows,
whatever the client sent. The rights that a request needs are stated beside its handler, as
`rights=` in `@command`, `@read` or `@serves`. One that states none is refused to every client.
"""
