"""The commands that test and measure eventcloud itself: `simulate` and `bench`."""
