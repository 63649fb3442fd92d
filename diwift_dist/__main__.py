from diwift_dist.cli import main

main()
