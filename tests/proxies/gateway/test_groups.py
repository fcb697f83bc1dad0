def test_batches_are_pulled_released_and_finished(gateway, cli, shared_cloud):
    url = f"/subscriptions/{cli.name}"

    def post(verb, **fields):
        return gateway.http.post(f"{url}/{verb}", json=fields)

    def pull(**fields):
        found = post("pull", **fields).json()
        return found["batch"], [each["offset"] for each in found["notifications"]]

    assert gateway.http.put(url, json={"query": cli.values_query, "group": True}).status_code == 201
    assert pull() == (None, [])
    with shared_cloud.publisher(cli.name) as publisher:
        publisher.publish(cli.events(range(4)), format="nquads")
    first, offsets = pull(max=3, wait=5)
    assert (offsets, pull(wait=0.05)) == ([1, 2, 3], (None, []))
    assert post("done", batch=first, offset=4).status_code == 409
    assert post("done", batch=first, offset=1).status_code == 204
    assert [post(verb, batch=first).status_code for verb in ("renew", "release")] == [204, 204]
    second, offsets = pull()
    assert offsets == [2, 3, 4]
    assert [post(verb, batch=first).status_code for verb in ("renew", "done")] == [409, 409]
    assert [post("done", batch=second).status_code for _ in range(2)] == [204, 204]
    assert gateway.http.get(url).json()["lag"] == 0

    assert post("done", batch="nonsense").status_code == 400
    assert post("pull", max=0).status_code == 400
    assert post("ack", offset=1).status_code == 400
    assert gateway.http.get("/subscribe", params={"name": cli.name}).status_code == 409
    gateway.http.delete(url)
    assert post("pull").status_code == 404
