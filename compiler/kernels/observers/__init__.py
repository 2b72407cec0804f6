"""What watches a run: the recorder, monitors and path quantities."""
