"""PettingZoo envs: several agents, of which some learn and the rest are opponents."""
