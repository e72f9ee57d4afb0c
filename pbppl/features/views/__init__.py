"""What is shown of a fit on features: its lines of the printout, its plots, and its draws for ArviZ."""
