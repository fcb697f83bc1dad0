"""The client side of a cloud. A program connects, and then works through three proxies.

    cloud.py        `connect` and `open_cloud`, and the `Cloud` that gives out the proxies
    putget.py       the PutGet proxy: stores, finds, deletes and queries RDF
    publish.py      the Publish proxy: sends one source's events, in order
    subscribe.py    the Subscribe proxy: standing SPARQL queries, and their notifications

These modules are thin: they check arguments and convert rdflib's terms. Each class is written once,
and connection/styles.py derives its blocking and async forms. The work is done below them, on trio
and in N-Triples term strings, by code that the command line and the gateway use too:

    connection/     finding a cloud, the session with it, and the trio loop that runs it
    store.py        reading and writing quads, with querying/ for past versions and federation
    publishing/     a source's queue of publications, and events read from files
    subscribing/    receiving and acknowledging notifications, consumer groups and live queries
    admin/          status, settings, membership, keys and backups

Each further feature has a folder: spaces/, contexts/, signing/, offline/, the HTTP gateway/ and the
bridges/ to other brokers. rdflib_store.py makes a cloud an rdflib `Store`.
"""
