"""Answers to "why?", all read from the pipeline's own model: findings, explanations and listings."""
