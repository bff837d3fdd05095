"""Times gorg beside other libraries. Run `make benchmark`, or `python -m benchmarks --help`."""
