"""A regular package, since pgx installs one of the same name that would hide a namespace."""
