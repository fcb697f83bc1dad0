"""Webhooks: what a mailbox keeps of one, their delivery, and which gateway does it."""
