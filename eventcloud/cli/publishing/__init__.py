"""The publish command: how files, tables and stdin become events, and how those are sent."""
