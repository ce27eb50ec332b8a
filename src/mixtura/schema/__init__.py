"""What each column is: inferred from one table, applied to any other, and saved with the model."""
