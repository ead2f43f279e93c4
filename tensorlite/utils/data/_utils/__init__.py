"""Private in PyTorch too, but programs import ``collate`` from here."""
