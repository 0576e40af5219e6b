from anytween.cli import main

main()
