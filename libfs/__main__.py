from libfs.cli import main

main()
