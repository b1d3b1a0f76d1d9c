from vmrjax.cli.main import main

main()
