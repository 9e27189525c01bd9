"""iFDD: `conjunctions` activates (Algorithm 2), and `on_host` and `on_device` discover (1)."""
