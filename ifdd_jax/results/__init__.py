"""What learning leaves behind: runs, policies, and their tables."""
