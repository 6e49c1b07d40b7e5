"""Doing many jobs on all cores or a cluster: seeds, `auto`, `tune` and an evaluation's grid."""
