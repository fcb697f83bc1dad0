"""CSV results, which people open in spreadsheets."""

QUERY = 'SELECT ("=1+1" AS ?a) ("@SUM(A1)" AS ?b) (-5 AS ?c) {}'
MARKED, EXACT = ["a,b,c", "'=1+1,'@SUM(A1),-5"], ["a,b,c", "=1+1,@SUM(A1),-5"]


def test_the_command_marks_formulas_unless_asked_not_to(cli):
    assert cli("query", QUERY, "--format", "csv").stdout.split() == MARKED
    assert cli("query", QUERY, "--format", "csv", "--exact").stdout.split() == EXACT
