"""Trials on the nodes of a Ray cluster, which share no disk with this machine."""
