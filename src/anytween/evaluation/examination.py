"""Running every window of every task."""

from collections.abc import Sequence

from anytween.errors import InputError
from anytween.evaluation.clips import Comparison, compare
from anytween.evaluation.panel import Panel
from anytween.evaluation.results import TaskResult, agreed
from anytween.evaluation.subjects import Subject
from anytween.evaluation.tasks import Task
from anytween.evaluation.trials import Contest
from anytween.evaluation.windows import plan
from anytween.team import Team
from anytween.timeline import Progress


def examine(
    contest: Contest,
    panel: Panel,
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
    own, marks, comparisons = team.share(windows), [], []
    for done, window in enumerate(own):
        progress("Scoring", done, len(own))
        trial = contest.run(window, subjects[window.shot])
        if not done:  # only now, so that a request which the model refuses costs no download
            progress("Loading the metrics' networks", 0, 1)
            panel.load_networks()
        marks.append(panel.mark(trial))
        if illustrated and any(end[window.task] is window for end in ends):
            comparisons.append(compare(trial))
    progress("Scoring", len(own), len(own))
    marks, comparisons = team.pooled(marks), team.pooled(comparisons)
    panel.sources = agreed(team.pooled([panel.sources] if own else []))
    results = {}
    for task in tasks:
        if task.span <= longest:
            results[str(task)] = panel.result(task, marks, contest.note)
        else:
            contest.note(f"{task} is left out: it needs {task.span} frames, and no shot has them.")
    if ranges := {w.data_range for r in results.values() for w in r.windows} - {(0, 255)}:
        low, high = min(ranges)
        used = f"{low:.10g} to {high:.10g}" if len(ranges) == 1 else "each clip's own; see --json"
        contest.note(f"The data range of the scores is {used}.")
    return results, comparisons
