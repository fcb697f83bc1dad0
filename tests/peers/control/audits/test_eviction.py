"""Who can have a peer barred, and what follows."""

import pytest
import trio
from msgspec.structs import replace

from eventcloud.peers.control.audits.eviction import Accuse
from eventcloud.peers.control.audits.findings import are_enough_accusers, signed
from eventcloud.peers.overlay.gossip import SpreadVerdicts
from eventcloud.peers.tracker import ask_trackers
from eventcloud.proxies.admin import operations
from eventcloud.wire.messages.cloud import News
from eventcloud.wire.messages.verdicts import Verdict
from tests.peers.control.audits.audited import barred, cheat, id_of, several_rounds, start_audited
from tests.peers.simulated import Client, readings, simulated


def zone_of(machine):
    return next(
        z for z in machine.peer.directory.hosted.values() if z.preferred_leader == id_of(machine)
    )


def voters_and_others(world, zone):
    """The zone's voters, and everybody else."""
    voters = [each for each in world.machines if id_of(each) in zone.replicas]
    return voters, [each for each in world.machines if each not in voters]


def finding(accuser, accused, zone):
    return accuser.peer.evictions.finding(id_of(accused), zone, "data", "it lost data")


def pronounce(world, sender, zone, *findings):
    verdict = Verdict(findings[0].accused, "", zone.id, zone.box.low, findings)
    for machine in world.machines:
        if machine.peer and machine is not sender:
            sender.peer.router.links.tell(id_of(machine), SpreadVerdicts(verdict))


@pytest.mark.parametrize(
    ("accusers", "voters", "holds"),
    [
        ("ab", "abx", True),
        ("a", "ax", False),
        ("aa", "abx", False),
        ("ax", "abx", False),
        ("az", "abx", False),
        ("ab", "abcdx", False),
        ("abc", "abcdx", True),
    ],
)
def test_a_verdict_takes_most_of_the_other_voters_and_at_least_two(accusers, voters, holds):
    assert are_enough_accusers("x", accusers, voters) == holds


@simulated
async def test_one_accuser_evicts_nobody_whatever_second_finding_it_brings(world):
    await start_audited(world, peers=6)
    zone = zone_of(world.machines[0])
    (accuser, victim, other), (outsider, *_) = voters_and_others(world, zone)
    own, true = finding(accuser, victim, zone), finding(other, victim, zone)
    posing = replace(other.peer.directory.me, key=accuser.peer.directory.me.key, revision=99)
    for machine in world.machines:
        machine.peer.directory.learn(News([], [posing]))
    earlier = replace(true, time_ms=true.time_ms - 7_200_000)
    stale = signed(earlier, other.peer.cloud, other.peer.evictions._secret)
    seconds = [
        own,
        replace(own, accuser=id_of(other)),
        signed(
            replace(own, accuser=id_of(other)), accuser.peer.cloud, accuser.peer.evictions._secret
        ),
        finding(outsider, victim, zone),
        finding(other, accuser, zone),
        finding(other, victim, replace(zone, id="elsewhere")),
        stale,
    ]
    for second in seconds:
        for sender in accuser, outsider:
            pronounce(world, sender, zone, own, second)
    accuser.peer.evictions.accuse(id_of(victim), zone, "data", "it lost data")
    await several_rounds()
    assert not barred(world)

    pronounce(world, accuser, zone, own, *seconds[1:4], true)
    await world.until(lambda: outsider.peer.directory.barred)
    assert outsider.peer.directory.barred[own.accused].findings == (own, true)


@simulated
async def test_accusing_other_replicas_behind_their_backs_gets_the_accuser_barred(world):
    await start_audited(world)
    accuser, one, other = world.machines
    zone, accused = zone_of(accuser), id_of(accuser)
    for victim, listener in (one, other), (other, one):
        accuser.peer.router.links.tell(id_of(listener), Accuse(finding(accuser, victim, zone)))
    await world.until(lambda: barred(world))
    assert barred(world) == {accused}


@simulated
async def test_a_barred_peer_loses_its_zones_and_stays_out(world):
    await start_audited(world, peers=5)
    culprit, *honest = world.machines
    accused = id_of(culprit)
    cheat(world, culprit, "omits results")
    await world.until(lambda: all(accused in each.peer.directory.barred for each in honest))
    await several_rounds()  # in which it goes on knocking
    assert culprit.peer
    async with world.session(address=honest[0].address) as session:
        status = await operations.status(session)
        assert await Client(session).quads() == readings(range(20))
    assert status["healthy"]
    assert [len(zone["replicas"]) for zone in status["zones"]] == [3] * 4
    assert accused not in str(status["zones"] + status["peers"])
    (shown,) = status["barred"]
    assert (shown["id"], shown["address"]) == (accused, culprit.address)
    assert [each["offence"] for each in shown["evidence"]] == ["answers"] * 2
    known = await ask_trackers([world.tracker.address], world.add_client().environment())
    assert sorted(peer.id for peer in known.peers) == sorted(map(id_of, honest))

    for machine in world.machines:
        machine.crash()
    for machine in world.machines:
        machine.boot()
    await world.until(lambda: culprit.error)
    assert "the cloud has barred this peer" in str(culprit.error)
    assert "left out results" in str(culprit.error)
    newcomer = await world.add_peer()
    await world.until(lambda: accused in newcomer.peer.directory.barred)
    await world.until_healthy()


@simulated
async def test_a_peer_that_was_away_learns_the_verdict(world):
    await start_audited(world, peers=6)
    zone = zone_of(world.machines[0])
    (culprit, *accusers), (absent, *_) = voters_and_others(world, zone)
    accused = id_of(culprit)
    absent.crash()
    for accuser in accusers:
        accuser.peer.evictions.accuse(accused, zone, "data", "it lost data")
    await world.until(lambda: culprit.error)
    await trio.sleep(3)
    await absent.start()
    await world.until(lambda: accused in absent.peer.directory.barred)


@simulated
async def test_a_peer_whose_own_links_lose_requests_is_not_barred_for_blaming_the_others(world):
    await start_audited(world)
    accuser, *others = world.machines
    for other in others:
        accuser.peer.evictions.accuse(id_of(other), zone_of(accuser), "forwarding", "no answer")
    await several_rounds()
    assert not barred(world)
