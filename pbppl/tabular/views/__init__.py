"""What is shown of a fit on a table of states: its lines of the printout, its plots, and its part of the report."""
