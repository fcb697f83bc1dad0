"""A cloud's set-up as one file: `apply` makes the cloud match it, and `export` writes it.

`site_file` reads the file, and `bridges` and `subscriptions` its larger tables. `applying` compares
it with the cloud. `documents` gives the stored templates and contexts to whatever reads input.
"""
