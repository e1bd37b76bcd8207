from cos_cli.cli import main

main()
