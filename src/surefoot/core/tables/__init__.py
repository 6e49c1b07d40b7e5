"""The one reader of tables: from a CSV file to cells, and from cells to numbers and dates."""
