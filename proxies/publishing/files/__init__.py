"""Publishing files as events: what `eventcloud publish` and `publisher.publish_files` do.

reader.py         opens a file or stdin as an RDF document
options.py        how a document becomes events: splitting, lifting, converting
event_file.py     one file's events, less those that were sent before
stdin_events.py   the same for N-Quads that are still arriving on stdin
resume.py         the record of what a source has sent, which makes resuming exact
playback.py       sorting events by their own times, and sending them at that pace
encrypting.py     hiding the literals of chosen properties from the peers
sender.py         drives all of these, and feeds the source's queue
"""
