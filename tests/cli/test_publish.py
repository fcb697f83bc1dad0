import json
import signal

from eventcloud.proxies.publishing.files.resume import REMEMBERED_FILES
from tests.cli.processes import values, wait_until


def publish(cli, *arguments, **options):
    return cli("publish", "--source", cli.name, *arguments, **options).stderr


def test_an_event_on_a_live_pipe_is_published_without_waiting_for_the_next(cli):
    subscriber, publisher = cli.subscribe(cli.values_query), cli.start("publish", "-")
    for number in 1, 2:
        publisher.stdin.write(cli.events([number]))
        publisher.stdin.flush()
        assert values([json.loads(subscriber.stdout.readline())]) == [number]
    publisher.send_signal(signal.SIGINT)
    assert publisher.stderr.read() == "error: interrupted\n2 events published before that.\n"
    assert publisher.wait() == 1


def test_events_before_an_error_on_stdin_stay(cli):
    said = cli.refusal("publish", "-", stdin=cli.events(range(3)) + "oops\n" + cli.events([9]))
    assert "stdin, line 4" in said
    assert "3 events published" in said
    assert cli.count("-p", cli.value) == 3


def test_no_instance_to_split_on_lists_the_classes(cli):
    said = cli.refusal("publish", "-", "--split-on", "sosa:Sensor", stdin="<urn:s> a <urn:Room> .")
    assert "<urn:Room> (1)" in said


def test_resume_after_a_kill_sends_each_event_once(cli, shared_cloud):
    padding = f'<urn:s> <urn:padding> "{"x" * 40_000}" <urn:{cli.name}:{{}}> .\n'
    file = cli.file("big.nq", "".join(cli.events([n]) + padding.format(n) for n in range(300)))
    publish(cli, cli.file("earlier.nq", cli.events([-1])))
    subscriber = cli.subscribe(cli.values_query, "--count", "300")
    publisher = cli.start("publish", file, "--source", cli.name)
    first = subscriber.stdout.readline()
    publisher.kill()
    assert "skipped 0" not in publish(cli, file, "--resume")
    notifications = [json.loads(line) for line in (first, *subscriber.stdout)]
    assert values(notifications) == list(range(300))
    assert shared_cloud.publisher(cli.name).sequence == 301


def test_resume_goes_on_in_a_file_that_grew_with_the_same_blank_nodes(cli):
    def readings(count):
        lines = (f"<urn:{cli.name}:{n}> a <urn:R> ; {cli.value} _:shared .\n" for n in range(count))
        return cli.file("log.ttl", f"<urn:header> <urn:{cli.name}> [] .\n" + "".join(lines))

    assert "published 3 events" in publish(cli, readings(2), "--split-on", "urn:R")
    publish(cli, cli.file("other.nq", f"<urn:a> <urn:b> <urn:c> <urn:{cli.name}> ."))
    said = publish(cli, readings(5), "--split-on", "urn:R", "--resume")
    assert said == "published 3 events (6 quads); skipped 3 already sent\n"
    quads = cli("get", "-p", cli.value).stdout.splitlines()
    assert (len(quads), len({quad.split()[2] for quad in quads})) == (5, 1)
    assert cli.count("-p", f"urn:{cli.name}") == 1


def test_resume_knows_a_moved_file_from_a_new_one_and_refuses_a_changed_one(cli):
    publish(cli, cli.file("a.nq", cli.events([1, 2])))
    moved, new = cli.file("b.nq", cli.events([1, 2, 3])), cli.file("c.nq", cli.events([1, 4]))
    said = publish(cli, moved, new, "--resume")
    assert said == "published 3 events (3 quads); skipped 2 already sent\n"
    changed = cli.file("c.nq", cli.events([1, 5, 6]))
    assert "no longer begins with the 2 events" in publish(cli, changed, "--resume", status=2)


def test_resume_refuses_after_another_kind_of_publisher(cli, shared_cloud):
    file = cli.file("a.nq", cli.events([1]))
    publish(cli, file)
    with shared_cloud.publisher(cli.name) as publisher:
        publisher.publish(cli.events([2]), format="nquads")
    assert "cannot resume a.nq" in publish(cli, file, "--resume", status=2)


def test_resume_of_more_files_than_are_remembered(cli):
    files = [cli.file(f"{n}.nq", cli.events([n])) for n in range(REMEMBERED_FILES + 5)]
    publish(cli, *files)
    assert publish(cli, *files, "--resume").startswith("published 0 events")
    assert "cannot resume 0.nq" in publish(cli, files[0], "--resume", status=2)


def test_resume_on_stdin(cli):
    publish(cli, "-", stdin=cli.events([1, 2]))
    assert "published 1 event " in publish(cli, "-", "--resume", stdin=cli.events([1, 2, 3]))
    assert "cannot resume" in publish(cli, "-", "--resume", stdin=cli.events([4]), status=2)


def test_a_publisher_that_was_taken_over_ends_while_its_stdin_is_still_open(cli):
    first = cli.start("publish", "-", "--source", cli.name)
    first.stdin.write(cli.events([1]))
    first.stdin.flush()
    wait_until(lambda: cli.count("-p", cli.value))
    publish(cli, "-", stdin=cli.events([2]))
    first.stdin.write(cli.events([3]))
    first.stdin.flush()
    assert first.wait() == 1
    assert "1 event published" in first.stderr.read()


def test_a_spool_resumes_from_what_was_published_without_it_since(cli):
    source, spool = ("--source", cli.name), ("--spool", "outbox")
    cli("publish", cli.file("a.nq", cli.events([1])), *source, *spool)
    cli("publish", cli.file("b.nq", cli.events([2])), *source)
    assert "skipped 1" in cli("publish", "b.nq", *source, *spool, "--resume").stderr
