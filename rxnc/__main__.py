from rxnc.cli import main

main()
