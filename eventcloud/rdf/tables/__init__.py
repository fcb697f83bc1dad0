"""Makes events of CSV and TSV, which is called *lifting* them.

`rows` finds the table's layout and reads its rows. `cells` lists what one cell could mean, and
`columns` settles on one meaning for each column. `lifting` puts the cells into a template from
`templates`.
"""
