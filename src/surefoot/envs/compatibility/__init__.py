"""Reading envs that keep only loosely to Gymnasium's API, and handing them their actions."""
