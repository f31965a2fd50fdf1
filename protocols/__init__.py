"""Protocol files, question and item types, and the readers that extract items from files."""
