"""PettingZoo envs: several agents, of which some learn and the others are played."""
