"""The parts that families are made of."""
