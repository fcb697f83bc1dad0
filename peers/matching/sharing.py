"""Says which zones hold a subscription whole, and which only the patterns that it shares.

Thousands of subscriptions may differ only in their anchors' constants, such as the sensor. Their
other patterns fix little more than a predicate, and so cross much of the cloud. A zone that only
those cross holds one `SharedFragment` for all of them. No new event needs it, since a new event is
found by its anchors. An extension that hits it is sent on to where the anchors lie.
"""

from eventcloud.geometry.boxes import WHOLE_SPACE, Box, pattern_box
from eventcloud.peers.matching.commands import Fragments, SharedFragment

_LARGEST_SHARING_ZONE = WHOLE_SPACE.volume // 8
"""In a smaller cloud, sharing would save little, and cost an extension two more rounds."""


def shared_fragments(fragments: Fragments) -> list[SharedFragment]:
    """There are none for a subscription that reacts to removals: its anchors may be gone."""
    if fragments.sees_removals:
        return []
    anchors = {
        (None, p, None, g): None for (_, p, _, g), is_anchor in fragments.patterns if is_anchor
    }
    others = (pattern for pattern, is_anchor in fragments.patterns if not is_anchor)
    return [SharedFragment(pattern, tuple(anchors)) for pattern in others]


def shared_in(zone: Box, fragments: Fragments) -> list[SharedFragment]:
    return [
        each for each in shared_fragments(fragments) if pattern_box(each.pattern).overlaps(zone)
    ]


def anchor_boxes(fragments: Fragments) -> list[Box]:
    return [pattern_box(pattern) for pattern, is_anchor in fragments.patterns if is_anchor]


def held_in(zone: Box, fragments: Fragments) -> Fragments | list[SharedFragment]:
    """What a zone needs of a subscription: all of it, or some shared fragments, or none."""
    crossing = {
        p: is_anchor for p, is_anchor in fragments.patterns if pattern_box(p).overlaps(zone)
    }
    is_large = zone.volume > _LARGEST_SHARING_ZONE
    if crossing and (is_large or fragments.sees_removals or any(crossing.values())):
        return fragments
    return shared_in(zone, fragments)
