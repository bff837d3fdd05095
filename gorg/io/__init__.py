"""What leaves the process or enters it: saved graphs, pickles, C export and pictures."""
