"""Reading users' tables, and writing results and models."""
