"""The paper's studies. Each returns a table."""
