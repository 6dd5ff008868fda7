from simstudy.cli.main import console

if __name__ == "__main__":
    raise SystemExit(console())
