def test_results_are_published_with_no_client_and_a_cycle_shows_in_the_list(cli):
    named = "--name", cli.name, "--publish-as", f"{cli.name}-out"
    looping = f"CONSTRUCT {{ [] {cli.value} ?v }} WHERE {{ ?s {cli.value} ?v }}"
    assert "CONSTRUCT" in cli.refusal("subscribe", cli.values_query, *named)
    cli("subscribe", looping, *named, "--count", "0")
    cli("publish", "-", stdin=cli.events([7]))
    reader = cli.subscribe(looping, *named)
    printed, complaint = reader.communicate()
    cycle = f"in the cycle {cli.name!r} -> {cli.name!r}"
    assert (reader.returncode, cycle in complaint) == (1, True)
    assert f'"source": "{cli.name}-out"' in printed.splitlines()[1]
    assert '"triples": "_:' in printed
    assert cycle in cli("subscriptions").stderr
    cli("unsubscribe", cli.name)
