"""What a round's process runs. `runtime.gateway.rounds.child` starts it and talks to it."""

import gc

from edgeda.runtime.gateway.rounds.child import Arguments, Decision, run_rounds


def run_round(arguments: Arguments) -> Decision:
    from edgeda.toolkit.adaptation.models import adapt

    data = arguments.data
    verdict = adapt(
        arguments.model,
        data.get("target"),
        arguments.out,
        via=[data["via"]] if "via" in data else [],
        labels=data.get("labels"),
        protect=data.get("protect"),
        method=arguments.method,
        device=arguments.device,
        overwrite=True,
    )
    return Decision(verdict.promoted, verdict.reason)


if __name__ == "__main__":
    # Searching torch's objects for cycles as it loads costs a fifth of a round.
    gc.set_threshold(50_000)
    run_rounds(run_round)
