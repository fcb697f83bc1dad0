"""Who owns which zone, and how a request reaches the owner."""
