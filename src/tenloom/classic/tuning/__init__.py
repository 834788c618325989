"""What the classic tuners share on their way to the one engine, `tenloom.search`."""
