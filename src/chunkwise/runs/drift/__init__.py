"""How one model's scores moved between two periods, and which groups or themes moved them."""
