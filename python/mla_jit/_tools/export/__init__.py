"""Writes decode calls for hosts that lack this package: the leaderboard, and C programs."""
