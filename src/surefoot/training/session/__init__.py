"""Driving a started run: logging, evaluating, saving and stopping."""
