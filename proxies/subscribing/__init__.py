"""The machinery of the Subscribe proxy: opening subscriptions and receiving notifications."""
