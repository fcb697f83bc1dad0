"""Production peers, of which some have been tampered with, under audits."""
