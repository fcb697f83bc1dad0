"""Puts subscriptions' fragments into the zones that they cross, and takes them out again.

`sharing` says what each zone gets, and `tables.shared` why the steps come in this order.
"""

from eventcloud.geometry.boxes import pattern_box
from eventcloud.peers.matching.commands import (
    DropShared,
    FindUsed,
    Fragments,
    Install,
    Installed,
    InstallShared,
    SharedFragment,
    Uninstall,
)
from eventcloud.peers.matching.sharing import anchor_boxes, held_in, shared_fragments, shared_in
from eventcloud.peers.overlay.payloads import InBoxes
from eventcloud.peers.overlay.router import OnDelay, Router, keep_trying
from eventcloud.wire.messages.cloud import ZoneId, ZoneInfo


async def install_in_zones(router: Router, fragments: list[Fragments], on_delay: OnDelay) -> None:
    """First whole, and then, where a zone has none of a subscription's anchors, as shared."""
    unanchored: dict[str, Fragments] = {}
    sent: set[tuple[ZoneId, int, str]] = set()
    """A zone that has split or merged since may lack them, so it is told by its epoch too."""

    def whole(zone: ZoneInfo, share: InBoxes[Fragments]) -> Install | None:
        for each in share.items:
            if not any(map(zone.box.overlaps, anchor_boxes(each))):
                unanchored[each.subscription.id] = each
        some = [each for each in share.items if held_in(zone.box, each) is each]
        sent.update((zone.id, zone.epoch, each.subscription.id) for each in some)
        return Install(some) if some else None

    def shared(zone: ZoneInfo, share: InBoxes[Fragments]) -> InstallShared | None:
        lacking = (
            each for each in share.items if (zone.id, zone.epoch, each.subscription.id) not in sent
        )
        names = {s: each.subscription.id for each in lacking for s in shared_in(zone.box, each)}
        return InstallShared(list(names.items())) if names else None

    await router.scatter(_where_they_cross(fragments), whole, None, on_delay)
    await router.scatter(_where_they_cross(list(unanchored.values())), shared, None, on_delay)


async def uninstall_from_zones(router: Router, fragments: list[Fragments]) -> None:
    """Their shared fragments go too, unless another subscription has them."""
    held: dict[tuple[SharedFragment, str], None] = {}

    def removal(_: ZoneInfo, share: InBoxes[Fragments]) -> Uninstall:
        shared = {s: None for each in share.items for s in shared_fragments(each)}
        return Uninstall([each.subscription.id for each in share.items], list(shared))

    def take(_: ZoneInfo, __: object, reply: Installed) -> None:
        held.update(dict.fromkeys(reply))

    await router.scatter(_where_they_cross(fragments), removal, take, keep_trying)
    used: set[SharedFragment] = set()
    await router.scatter(
        InBoxes([(each, list(map(pattern_box, each.anchors))) for each in dict(list(held))]),
        lambda _, share: FindUsed(share.items),
        lambda _, __, reply: used.update(reply),
        keep_trying,
    )
    unused = [(each, [pattern_box(each[0].pattern)]) for each in held if each[0] not in used]
    await router.scatter(InBoxes(unused), lambda _, s: DropShared(s.items), None, keep_trying)


def _where_they_cross(fragments: list[Fragments]) -> InBoxes[Fragments]:
    spread = [(each, [pattern_box(pattern) for pattern, _ in each.patterns]) for each in fragments]
    return InBoxes([(each, boxes) for each, boxes in spread if boxes])
