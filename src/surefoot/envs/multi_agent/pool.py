"""Where the env check still looks for `MultiAgentList`."""

from surefoot.envs.pools.multi_agent_list import MultiAgentList

__all__ = ["MultiAgentList"]
