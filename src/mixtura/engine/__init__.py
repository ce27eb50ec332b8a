"""What every mixture runs on: its parameter layout, the rows as tiles, and runs of EM."""
