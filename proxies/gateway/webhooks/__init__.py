"""Webhooks: the gateway reads a subscription, and POSTs each notification to a URL.

delivery.py finds the subscriptions that have one, lease.py picks the gateway that serves each
destination, and sender.py makes the calls. `subscribing.webhooks` checks URLs and signs requests.
"""
