"""Starting, scheduling and supervising workers."""
