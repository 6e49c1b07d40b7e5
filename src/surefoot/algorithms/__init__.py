"""The built-in algorithms, one file each, written against `surefoot.kit` alone."""
