"""What acts on all of a selection's solutions together: GROUP BY, ORDER BY, DISTINCT and LIMIT."""
