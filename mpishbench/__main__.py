from mpishbench.cli import main

main()
