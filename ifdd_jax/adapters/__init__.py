"""Other libraries' environments and spaces. Those libraries are imported only when used."""
