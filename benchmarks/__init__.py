"""Surefoot's speed, scores and exact resume, measured through its public interface only."""
