"""Makes events of tables and JSON, through a template, which is called *lifting* them.

A *record* is a table's row or a JSON value. It gives one *cell* of text for each placeholder of a
`templates.Template`, and `filling` makes its events of those, with the values that `expressions`
computes. `cells` lists what a cell could mean, and `columns` settles on one meaning.

    tables.py, rows.py                   CSV and TSV
    records.py, paths.py, json_values.py one JSON value
    inputs.py, json_files.py             a file or a stream, of either kind
    messages.py                          a broker's message or a request's body, of either kind
"""
