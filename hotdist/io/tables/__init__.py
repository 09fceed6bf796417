"""What all tables share, from a reader's cells to records. Nothing here opens a file."""
