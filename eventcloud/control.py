"""The public interface for extending the control layer: what a plugin imports.

- The roles, which a component subclasses: `Audit`, `Balancing`, `Elasticity`, `Load`, `Placement`,
  `Routing` and `Splitting`.
- `Cut` and `Move`, which are what a splitting and a balancing component return.
- `Provisioner`, the base of whatever starts and stops peers for `Elasticity`.

See docs/operating/control.md, and docs/operating/elasticity.md for provisioners.
"""

from eventcloud.geometry.boxes import Cut
from eventcloud.peers.control.audits.policy import Audit
from eventcloud.peers.control.balancing.policy import Balancing, Move
from eventcloud.peers.control.elasticity.policy import Elasticity
from eventcloud.peers.control.elasticity.provisioner import Provisioner
from eventcloud.peers.control.load.monitor import Load
from eventcloud.peers.control.placement.policy import Placement
from eventcloud.peers.control.routing import Routing
from eventcloud.peers.control.splitting.policy import Splitting

__all__ = [
    "Audit",
    "Balancing",
    "Cut",
    "Elasticity",
    "Load",
    "Move",
    "Placement",
    "Provisioner",
    "Routing",
    "Splitting",
]
