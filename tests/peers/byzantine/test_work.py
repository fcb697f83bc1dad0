from eventcloud.errors import QueryError
from eventcloud.peers.byzantine.machine.work import Ask, Done, resumed, together


def paging(name, pages):
    try:
        for page in range(pages):
            yield Ask(name, {}, is_further_page=page > 0)
    except QueryError:
        return "failed"
    return name


def test_works_ask_together_but_read_their_further_pages_in_turn():
    work, answers, rounds = together([*map(paging, range(4), [3, 0, 2, 2])]), None, []
    while not isinstance(need := resumed(work, answers), Done):
        rounds.append([ask.time for ask in need.asks])
        answers = [QueryError() if ask.time == 3 else {} for ask in need.asks]
    assert rounds == [[0, 2, 3], [0], [0], [2]]
    assert need.result == [0, 1, 2, "failed"]
