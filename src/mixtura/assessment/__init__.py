"""How far a partition can be trusted."""
