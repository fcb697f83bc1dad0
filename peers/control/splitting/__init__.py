"""The role `splitting`: where a zone is cut in two."""
