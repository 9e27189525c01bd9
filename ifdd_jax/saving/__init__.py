"""The file format: `layout` names the arrays, and `archive` stores them."""
