"""Solutions as columns of codes: the form in which they pass from stage to stage."""
