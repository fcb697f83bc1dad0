"""Who can have a peer barred, and what follows."""

import pytest
import trio
from msgspec.structs import replace

from eventcloud.peers.control.audits.eviction import Accuse
from eventcloud.peers.control.audits.findings import convicts, signed
from eventcloud.peers.overlay.gossip import SpreadVerdicts
from eventcloud.peers.tracker import ask_trackers
from eventcloud.proxies.admin import operations
from eventcloud.wire.messages.cloud import News
from eventcloud.wire.messages.verdicts import Verdict
from tests.peers.control.audits.audited import barred, cheat, id_of, several_rounds, start_audited
from tests.peers.simulated import Client, readings, simulated


def home_of(machine):
    return next(
        z for z in machine.peer.directory.hosted.values() if z.preferred_leader == id_of(machine)
    )


def seated(world, zone):
    """The zone's voters, and everybody else."""
    voters = [each for each in world.machines if id_of(each) in zone.replicas]
    return voters, [each for each in world.machines if each not in voters]


def finding(witness, accused, zone):
    return witness.peer.evictions.finding(id_of(accused), zone, "data", "it lost data")


def pronounce(world, sender, zone, *findings):
    verdict = Verdict(findings[0].accused, "", zone.id, zone.box.low, findings)
    for machine in world.machines:
        if machine.peer and machine is not sender:
            sender.peer.router.links.tell(id_of(machine), SpreadVerdicts(verdict))


@pytest.mark.parametrize(
    ("witnesses", "voters", "holds"),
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
def test_a_verdict_takes_most_of_the_other_voters_and_at_least_two(witnesses, voters, holds):
    assert convicts("x", witnesses, voters) == holds


@simulated
async def test_one_accuser_evicts_nobody_whatever_second_witness_it_brings(world):
    await start_audited(world, peers=6)
    zone = home_of(world.machines[0])
    (accuser, victim, other), (outsider, *_) = seated(world, zone)
    own, true = finding(accuser, victim, zone), finding(other, victim, zone)
    posing = replace(other.peer.directory.me, key=accuser.peer.directory.me.key, revision=99)
    for machine in world.machines:
        machine.peer.directory.learn(News([], [posing]))
    earlier = replace(true, time_ms=true.time_ms - 7_200_000)
    stale = signed(earlier, other.peer.cloud, other.peer.court._secret)
    seconds = [
        own,
        replace(own, witness=id_of(other)),
        signed(
            replace(own, witness=id_of(other)), accuser.peer.cloud, accuser.peer.evictions._secret
        ),
        finding(outsider, victim, zone),
        finding(other, accuser, zone),
        finding(other, victim, replace(zone, id="elsewhere")),
        stale,
    ]
    for second in seconds:
        for sender in accuser, outsider:
            pronounce(world, sender, zone, own, second)
    accuser.peer.evictions.testify(id_of(victim), zone, "data", "it lost data")
    await several_rounds()
    assert not barred(world)

    pronounce(world, accuser, zone, own, *seconds[1:4], true)
    await world.until(lambda: outsider.peer.directory.barred)
    assert outsider.peer.directory.barred[own.accused].findings == (own, true)


@simulated
async def test_accusing_fellows_behind_their_backs_gets_the_accuser_barred(world):
    await start_audited(world)
    accuser, one, other = world.machines
    zone, accused = home_of(accuser), id_of(accuser)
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
    zone = home_of(world.machines[0])
    (culprit, *witnesses), (absent, *_) = seated(world, zone)
    accused = id_of(culprit)
    absent.crash()
    for witness in witnesses:
        witness.peer.evictions.testify(accused, zone, "data", "it lost data")
    await world.until(lambda: culprit.error)
    await trio.sleep(3)
    await absent.start()
    await world.until(lambda: accused in absent.peer.directory.barred)


@simulated
async def test_a_peer_whose_own_links_lose_requests_is_not_barred_for_blaming_its_fellows(world):
    await start_audited(world)
    witness, *fellows = world.machines
    for fellow in fellows:
        witness.peer.evictions.testify(id_of(fellow), home_of(witness), "forwarding", "no answer")
    await several_rounds()
    assert not barred(world)
