from sluice.tools.cli.main import main

main()
