"""A publication's path from its stream to the mailboxes of its subscribers."""
