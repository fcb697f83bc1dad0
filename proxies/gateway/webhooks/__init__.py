"""Webhooks: the gateway reads a subscription, and POSTs each notification to a URL.

delivery.py finds the subscriptions that have one, lease.py picks the gateway that serves each
destination, sender.py makes the calls, and security.py checks URLs and signs requests.
"""
