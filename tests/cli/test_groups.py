import json

from tests.cli.processes import values


def test_workers_print_every_notification_once_between_them(cli, shared_cloud):
    named = cli.values_query, "--name", cli.name, "--group"
    leaver = cli.subscribe(*named, "--count", "5")
    for start in 0, 100:
        with shared_cloud.publisher(f"{cli.name}-{start}") as publisher:
            publisher.publish(cli.events(range(start, start + 50)), format="nquads")
    printed = [values(map(json.loads, leaver.stdout))]
    workers = [cli.start("subscribe", *named, "--idle", "0.2") for _ in range(2)]
    printed += [values(map(json.loads, each.stdout)) for each in workers]
    assert [each.wait() for each in (leaver, *workers)] == [0, 0, 0]
    assert sorted(n for some in printed for n in some) == [*range(50), *range(100, 150)]


def test_the_pauses_of_a_paced_replay_are_not_idleness(cli, shared_cloud):
    with shared_cloud.publisher(cli.name) as publisher:
        for number in range(3):
            publisher.publish(cli.events([number]), format="nquads")
            publisher.flush()
    since = "--since", "start", "--speed", "0.1", "--idle", "0.01"
    assert values(cli.json_lines("subscribe", cli.values_query, *since)) == [0, 1, 2]
