"""Trained policies: acting, loading, evaluating and watching."""
