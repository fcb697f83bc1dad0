"""From the text and the options of a subscription to its plan. Proxies and peers both come here."""

from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.options import Options
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.subscription import SubscriptionPlan, plan_query
from eventcloud.sparql.timed.plan import TimedPlan, plan_timed


def plan_standing(
    text: str, options: Options, *, name: str = "subscription", limits: Limits = DEFAULT_LIMITS
) -> SubscriptionPlan | TimedPlan:
    query = parse_query(text, name=name, limits=limits)
    return plan_timed(query, options.timing, name) if options.timing else plan_query(query, name)
