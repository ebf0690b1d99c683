"""Sample lists: reading each kind, and keeping each version parsed in the store."""
