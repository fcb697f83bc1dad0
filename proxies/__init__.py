"""The clients: PutGet, Publish and Subscribe.

There is one client, on trio and in term strings. Each face has a blocking and an awaited twin,
which only pass work to it, and are written out so that their signatures can be checked.

    face        its core
    cloud       session, loop, locating, named; admin, backup
    putget      store, past, services
    publish     source
    subscribe   opener, listener, supplier, inbox, worker, pace, options
    live        follower
"""
