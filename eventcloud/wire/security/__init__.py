"""Certificates, TLS, tokens and signatures, and the rule for outgoing HTTP requests."""
