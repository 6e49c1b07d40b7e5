"""Environments, from what the user passes to what a loop steps.

An env goes through five stages, which `source.EnvSource` takes in turn:

1. `making/names.py` says what a name stands for.
2. `making/lookup.py` finds that class or function, or makes the env of an id.
3. `making/adapting.py` turns any library's env into a Gymnasium env or a `JaxEnv`.
4. `wrappers/` applies `env.wrappers`.
5. `pools/` steps several copies, and reads each one's answers through `compatibility/`.
"""
