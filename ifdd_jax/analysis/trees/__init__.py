"""From a policy to a small decision tree."""
