"""Making an env: its name, the code behind the name, and adapters to Gymnasium's API."""
