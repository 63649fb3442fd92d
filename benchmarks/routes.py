"""What a limit on routes loses: `python -m benchmarks.routes [TABLE...]`."""

import sys
from functools import partial

from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import Record, Results
from benchmarks.suite import prices, tables
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import read_costs
from diwift_dist.fit.fit import fit_model
from diwift_dist.model.tree import Tree
from diwift_dist.network.runtime import one_thread
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.frames import dataset_from_frames

TABLES = ("hmeq", "spambase", "pendigits", "adult")
LIMITS = (None, 24, 12)


@one_thread()
def measure(table: str) -> Record:
    """One network is pretrained for all the limits. A limit that does not bind is skipped."""
    split = tables.divide(tables.read(table), tables.TABLES[table].task, 0)
    listed, stages = prices.load(table, split.train.X.columns, 0), MemoryStages()
    data = dataset_from_frames(*split.train, *split.valid)
    budget = {"costs": read_costs(listed.table), "max_cost": prices.COST_SHARE * listed.full}
    fits: list[Record] = []
    for limit in LIMITS:
        if limit is not None and fits[-1]["routes"] <= limit:
            fits.append(fits[-1] | {"limit": limit})
            continue
        fitted = fit_model(data, Settings().updated({"selection": budget | {"max_routes": limit}}), stages=stages)
        model, facts = fitted.model, fitted.facts
        assert isinstance(model.selector, Tree)
        predictions, masks = model.predict_with_mask(model.encoder.encode(split.test.X).cells)
        points = {"valid": 100 * (1 - facts["valid"]["loss"] / facts["null_loss"]), "test": split.points(predictions)}
        routes, cost = model.selector.is_leaf.sum(), listed.of_masks(masks).mean()
        fits.append({"limit": limit, "routes": routes, "cost": cost, **points})
    return {"fits": fits}


def main() -> None:
    results = Results("routes")
    for table in sys.argv[1:] or TABLES:
        results.run({"table": table}, partial(measure, table))
    rows = (
        [record["table"], *(f"{fit['valid']:.1f} / {fit['test']:.1f} ({fit['routes']})" for fit in record["fits"])]
        for record in results.records()
    )
    header = ["Table", *("No limit" if limit is None else f"At most {limit}" for limit in LIMITS)]
    write_block(page_beside(__file__), "routes", markdown_table(header, rows))


if __name__ == "__main__":
    main()
