"""Running every window of every task."""

from collections.abc import Sequence

from anytween.cluster import Team
from anytween.errors import InputError
from anytween.evaluation.report.animation import Comparison, compare
from anytween.evaluation.results import TaskResult, agreed
from anytween.evaluation.scoring import Scorer
from anytween.evaluation.subjects import Subject
from anytween.evaluation.tasks import Task
from anytween.evaluation.trials import Methods
from anytween.evaluation.windows import plan
from anytween.timeline import Progress


def examine(
    methods: Methods,
    scorer: Scorer,
    subjects: Sequence[Subject],
    tasks: Sequence[Task],
    most: int,
    illustrated: bool,
    team: Team,
    progress: Progress,
) -> tuple[dict[str, TaskResult], list[Comparison]]:
    """Each task's result and, if `illustrated`, its first and last windows as animations."""
    lengths = [len(subject.shot) for subject in subjects]
    windows, longest = plan(lengths, tasks, most), max(lengths, default=0)
    if not windows:
        raise InputError(
            f"the longest unbroken shot has {longest} frames, and the shortest task needs"
            f" {min(task.span for task in tasks)}; choose a shorter one with --tasks"
        )
    ends = [{window.task: window for window in order} for order in (windows, windows[::-1])]
    own, scored, comparisons = team.share(windows), [], []
    for done, window in enumerate(own):
        progress("Scoring", done, len(own))
        trial = methods.run(window, subjects[window.shot])
        if not done:  # only now, so that a request which the model refuses costs no download
            progress("Loading the metrics' networks", 0, 1)
            scorer.load_networks()
        scored.append(scorer.score(trial))
        if illustrated and any(end[window.task] is window for end in ends):
            comparisons.append(compare(trial))
    progress("Scoring", len(own), len(own))
    scored, comparisons = team.pooled(scored), team.pooled(comparisons)
    scorer.sources = agreed(team.pooled([scorer.sources] if own else []))
    results = {}
    for task in tasks:
        if task.span <= longest:
            results[str(task)] = scorer.result(task, scored, methods.note)
        else:
            methods.note(f"{task} is left out: it needs {task.span} frames, and no shot has them.")
    if ranges := {w.data_range for r in results.values() for w in r.windows} - {(0, 255)}:
        low, high = min(ranges)
        used = f"{low:.10g} to {high:.10g}" if len(ranges) == 1 else "each clip's own; see --json"
        methods.note(f"The data range of the scores is {used}.")
    return results, comparisons
