"""What the readers of lists and CSV files share: finding a file's dialect, its columns and its rows."""
