"""The commands of `eventcloud simulate` that study the control layer."""
