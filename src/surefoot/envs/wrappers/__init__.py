"""Wrapping an env: the `env.wrappers` setting, the built-in wrappers, videos and windows."""
