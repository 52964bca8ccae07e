"""How many replicas a model's load asks for. Serve's controller runs a copy of this file."""

from typing import Any

from ray.serve.config import AutoscalingContext

# A replica reports it: the single scores in progress, less the calls that brought them.
SHARING_A_CALL = "sharing_a_call"


def replicas_for_the_load(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Serve's own rule, which would count a call of many requests as one."""
    assert context.config is not None
    sharing = (context.aggregated_metrics or {}).get(SHARING_A_CALL, {})
    requests = context.total_num_requests + sum(sharing.values())
    return requests / context.config.get_target_ongoing_requests(), {}
