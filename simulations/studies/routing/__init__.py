"""How routing scales: hops, neighbours, bad links, and the cost of events and subscriptions."""
