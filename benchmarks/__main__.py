"""The command line. Its code is in `harness`, where the processes that it spawns can import it."""

from benchmarks.harness import main

main()
