"""One file for each crowd platform: pure translations, shared by its export and its live feed."""
