"""Access control: what a client's token lets it do, and keeping revoked keys out.

A token's `Grant` has rights, may be limited to some graphs, and names its holder. The entry peer's
`gate` checks that the token is still valid and has the `rights` for the request, and writes the
grant into the request. Zones then check the `graphs` that it touches and the `ownership` of the
names that it uses. A caller that needs no token, such as a peer, has no grant and may do anything.
"""
