"""The campaign loop, for prototypes and alloys alike: select, calculate, evaluate, learn.

Each stage ends with one write to its round's document and can be repeated until then, so a campaign that is
interrupted anywhere continues from the stage that it was in.
"""

from datetime import UTC, datetime

from dft.core.progress import console
from dft.processes.pool import ProcessPool
from screening.campaign.campaign import Campaign


def run_rounds(campaign: Campaign, workers: ProcessPool) -> None:
    """Run or resume the rounds of `campaign`, whose jobs `workers` and any other workers calculate."""
    method, stop_reason = campaign.method, "the budget is spent"
    campaign.submit_competitors()
    campaign.evaluate_results()
    for number in range(1, method.round_count + 1):
        if campaign.get_stage(number) == "screen" and (early_reason := campaign.select_candidates(number)):
            stop_reason = early_reason
            break
        if campaign.get_stage(number) == "calculate":
            campaign.submit_round(number)
            campaign.collect_results(workers, number)
            campaign.update_round(number, {"stage": "learn", "evaluated": datetime.now(UTC)})
        if campaign.get_stage(number) == "learn":
            scores = method.learn_from_round(campaign, number)
            campaign.update_round(number, scores | {"stage": "done", "finished": datetime.now(UTC)})
    campaign.collect_results(workers)  # the jobs that a round did not wait for
    stop_reason += method.finish_campaign(campaign, workers)
    campaign.set_state("finished", stop_reason)
    console.print(f"Finished: {stop_reason}.")
