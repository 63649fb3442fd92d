"""The table of docs/speed.md: medians, their ratios, and each target's verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, median

from benchmarks.pages import markdown_table
from benchmarks.results import Record

Runs = list[Record]
Verdict = tuple[str, bool]


def _median(runs: Runs, name: str = "seconds") -> float:
    return median(run[name] for run in runs)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _higher_auc(ours: Runs, peer: Runs) -> Verdict:
    mine, theirs = (mean(run["auc"] for run in runs) for runs in (ours, peer))
    return f"AUC {mine:.4f} against {theirs:.4f}", mine > theirs


def _faithful(ours: Runs, peer: Runs) -> Verdict:
    agreement = _median(ours, "spearman")
    return f"Spearman {agreement:.3f}", agreement >= 0.99


def _converged(ours: Runs, peer: Runs) -> Verdict:
    """A peer that never gets there is slower still, so only our error counts."""
    reached = (f"{_median(runs, 'error'):.1%} in {_median(runs, 'steps'):,.0f} steps" for runs in (ours, peer))
    return " against ".join(reached), _median(ours, "error") <= 0.05


def _trees(ours: Runs, peer: Runs) -> Verdict:
    return f"{peer[0]['trees']} trees of {peer[0]['leaves']} leaves", True


@dataclass(frozen=True)
class Row:
    title: str
    beside: str
    work: str
    ours: str
    peer: str
    target: float | None = None
    condition: Callable[[Runs, Runs], Verdict] | None = None
    measure: str = "faster"  # or "as long", or "more"
    clock: str = "seconds"

    @property
    def wanted(self) -> str:
        if self.target is None:
            return "near 2 times"
        return {"faster": "{:g} times", "as long": "within {:g} times", "more": "at most {:g} s more"}[
            self.measure
        ].format(self.target)

    def cells(self, records: Runs) -> list[str]:
        ours, peer = (
            [record for record in records if (record["work"], record["contender"]) == (self.work, name)]
            for name in (self.ours, self.peer)
        )
        if not (ours and peer):
            return [self.title, self.beside, "", "", "not run", self.wanted, ""]
        mine, theirs = _median(ours, self.clock), _median(peer, self.clock)
        value = {"faster": theirs / mine, "as long": mine / theirs, "more": mine - theirs}[self.measure]
        measured = f"**{_figure(value)} {'s' if self.measure == 'more' else 'times'} {self.measure}**"
        note, holds = self.condition(ours, peer) if self.condition else ("", True)
        verdict = ""
        if self.target is not None:
            reached = value >= self.target if self.measure == "faster" else value <= self.target
            verdict = "met" if reached and holds else "missed"
        times = [self._time(runs) for runs in (ours, peer)]
        return [self.title, self.beside, *times, "; ".join(filter(None, [measured, note])), self.wanted, verdict]

    def _time(self, runs: Runs) -> str:
        seconds = _median(runs, self.clock)
        shown = f"{runs[0]['rows'] / seconds:,.0f} rows/s" if self.work == "score" else f"{_figure(seconds)} s"
        return f"{shown} ({len(runs)})"


_MASKED, _SHAP = "Prediction with its mask", "LightGBM with TreeSHAP"
ROWS = [
    Row("`fit` on adult", "TabNet", "fit adult", "diwift", "tabnet", 5, _higher_auc),
    Row("`fit` on bank", "TabNet", "fit bank", "diwift", "tabnet", 5, _higher_auc),
    Row(_MASKED, _SHAP, "score", "predict", "treeshap", 200, _trees),
    Row(_MASKED, "TabNet's predict and explain", "score", "predict", "tabnet", 4),
    Row("`explain`", _SHAP, "score", "explain", "treeshap", 10),
    Row("Influence of every training cell", "pyDVL, extrapolated", "influence", "diwift", "pydvl", 300, _faithful),
    Row("The solve, to 5% error", "plain LiSSA", "solve", "diwift", "plain", 8, _converged),
    Row("An epoch on credit", "its matrix multiplications", "epoch", "diwift", "bare", 3, measure="as long"),
    Row("Pretraining, two workers", "one worker", "pretrain workers", "two", "one"),
    Row("The same, once they have started", "one worker", "pretrain workers", "two", "one", clock="step_seconds"),
    Row("The influence pass, two workers", "one worker", "influence workers", "two", "one"),
    Row("`diwift run` on adult", "`--engine local`", "run", "ray", "local", 45, measure="more"),
]


def table(records: Runs) -> str:
    header = ["Work", "Beside", "Ours", "Theirs", "Measured", "Target", ""]
    machines = "; ".join(sorted({record["hardware"] for record in records}))
    footer = f"\n\nMeasured on {machines}." if records else ""
    return markdown_table(header, [row.cells(records) for row in ROWS]) + footer
