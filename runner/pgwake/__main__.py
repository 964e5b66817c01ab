from pgwake.cli import main

main()
