"""The criteria other than statistical parity, beside the peers, on halvings of real scores."""

import functools
from collections.abc import Iterator

import numpy as np

import rto_tf
from benchmarks import tools
from benchmarks.cases import coverage, real_cases
from benchmarks.measure import Rows, rates, table
from benchmarks.quality import SPLITS, Tool, halved, mean, regression_figures, trials

# Each criterion, and the labels whose rows it compares.
CRITERIA = {
    "true_positive_rate_parity": (1,),
    "false_positive_rate_parity": (0,),
    "equalized_odds": (0, 1),
}
PEERS = ("error-parity", "fairlearn")


def tables(scale: float) -> Iterator[str]:
    splits = max(round(SPLITS * scale), 2)
    # In a cross some group lacks a label in most halvings, and both peers then raise.
    cases = {name: rows for name, rows in real_cases().items() if "×" not in name}
    yield coverage()
    classified = {name: rows for name, rows in cases.items() if np.isin(rows.labels, (0, 1)).all()}
    for criterion in CRITERIA:
        yield label_criterion(criterion, classified, splits)
    for name in cases.keys() - classified.keys():
        yield distributions(name, cases[name], splits)


def label_criterion(criterion: str, cases: dict[str, Rows], splits: int) -> str:
    is_odds = len(CRITERIA[criterion]) > 1
    lines = []
    figures = functools.partial(label_figures, CRITERIA[criterion])
    for epsilon in (0, 0.05):
        fitters = {
            "rto-tf": functools.partial(tools.ours, rho="labels"),
            "error-parity": tools.error_parity,
        }
        # fairlearn has no tolerance for equalized odds.
        if not (is_odds and epsilon):
            fitters["fairlearn"] = tools.fairlearn_chances
        fitters["default"] = tools.ours
        given: dict[str, Tool] = {
            name: functools.partial(tool, criterion=criterion, epsilon=epsilon)
            for name, tool in fitters.items()
        }
        for name, rows in cases.items():
            by_tool = trials(rows, given, splits, figures)
            default = by_tool.pop("default")
            leads = [
                by_tool["rto-tf"][:, 0] - by_tool[peer][:, 0] for peer in PEERS if peer in by_tool
            ]
            line = [name, epsilon, *(side_by_side(by_tool, column) for column in (0, 1))]
            line.append(mean(100 * min(leads, key=np.nanmean), 2, "+"))
            line.append(" / ".join(f"{100 * figure:.2f}" for figure in default.mean(axis=0)[:2]))
            if is_odds:
                # It returns drawn decisions, so its chances are not known.
                del by_tool["error-parity"]
                line.append(side_by_side(by_tool, 2, 0))
            lines.append(line)
    header = [
        "Scores, group",
        "ε",
        "Accuracy, %",
        "Gap, points",
        "Lead in accuracy",
        "Default: accuracy / gap",
    ]
    if is_odds:
        header.append("Randomised, %")
    return table(f"Held-out, `{criterion}`", header, lines)


def label_figures(labels: tuple[int, ...], h: np.ndarray, test: Rows) -> list[float]:
    gap = max(np.ptp(rates(h[test.labels == y], test.groups[test.labels == y])) for y in labels)
    # A tool that raised has NaN for every figure.
    randomised = np.nan if np.isnan(gap) else np.mean(abs(h - 0.5) < 0.5 - 1e-9)
    return [1 - np.mean(abs(h - test.labels)), gap, randomised]


def side_by_side(by_tool: dict[str, np.ndarray], column: int, digits: int = 2) -> str:
    return " / ".join(
        f"{100 * np.nanmean(each[:, column]):.{digits}f}" for each in by_tool.values()
    )


def distributions(name: str, rows: Rows, splits: int) -> str:
    """On the fit half, equipy's mix is tuned to the distance that we reach."""
    lines = []
    for epsilon in (0, 0.05, 0.1, 0.2):
        by_split = []
        for seed in range(splits):
            fit, test = halved(rows, seed)
            options = {"criterion": "distribution_parity", "score_type": "regression"}
            ours = rto_tf.fit(fit.scores, fit.groups, epsilon=epsilon, **options).predict
            reached = regression_figures(ours(fit.scores, fit.groups), fit)[2]
            by_split.append([changes(each, fit, test) for each in (ours, mixed_to(reached, fit))])
        cells = (" / ".join(f"{v:.4f}" for v in pair) for pair in np.mean(by_split, axis=0).T)
        lines.append([epsilon, *cells])
    header = ["ε", "Distance, fit", "Change, fit", "Distance, held-out", "Change, held-out"]
    return table(f"`distribution_parity` on {name}", header, lines)


def mixed_to(distance: float, fit: Rows) -> tools.Predict:
    """Returns equipy's predict with the most of the raw score that keeps within a distance."""
    transform = tools.equipy(fit)
    fair = transform(fit.scores, fit.groups)
    shares = np.linspace(0, 1, 201)
    distances = [regression_figures(fair + s * (fit.scores - fair), fit)[2] for s in shares]
    share = shares[np.less_equal(distances, distance)].max(initial=0)
    return functools.partial(transform, epsilon=float(share))


def changes(predict: tools.Predict, *halves: Rows) -> list[float]:
    """Returns the KS distance, and the mean squared change to the scores, on each half."""
    figures = []
    for rows in halves:
        h = predict(rows.scores, rows.groups)
        figures += [regression_figures(h, rows)[2], np.mean((h - rows.scores) ** 2)]
    return figures
