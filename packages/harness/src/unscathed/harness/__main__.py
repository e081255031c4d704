from unscathed.harness.cli import main

main()
