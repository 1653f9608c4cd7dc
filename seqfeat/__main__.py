from seqfeat.cli import main

main()
