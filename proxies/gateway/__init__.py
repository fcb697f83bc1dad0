"""The HTTP gateway: a client of the cloud that serves it to HTTP clients.

It keeps no state of its own, so any number can run. `app` assembles it from `routes/`,
`monitoring/`, `webhooks/` and the middleware in `http/`; `server` runs it; and `sessions` holds its
connections to the cloud.
"""
