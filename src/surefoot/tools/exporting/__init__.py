"""Writing a policy in a form that runs without Surefoot."""
