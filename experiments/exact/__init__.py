"""Exact optima of the domains, and a policy's mistakes against them."""
