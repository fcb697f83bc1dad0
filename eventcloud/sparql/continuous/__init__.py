"""What subscriptions add to the evaluator: fragments, a fast path, and matching of changes."""
