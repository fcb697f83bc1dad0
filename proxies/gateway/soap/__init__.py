"""WS-BaseNotification and WS-Eventing, as an adapter over durable subscriptions and webhooks.

`routes` reads a request's envelope, and gives its body to an operation of `notification` or of
`eventing`. Both use `subscriptions`. Nothing is kept in the gateway, so any gateway serves any
request. Only reading XML needs lxml: `envelopes` and `messages`, which webhooks use, write text.
"""
