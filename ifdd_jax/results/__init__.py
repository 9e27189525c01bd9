"""What users get back: `Run`, `Policy` and `Tree`."""
