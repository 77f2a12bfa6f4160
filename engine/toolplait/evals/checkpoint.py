"""Store the finished trials of a run in progress, for `--resume`."""

from pathlib import Path

from toolplait.calls.run import generate_id
from toolplait.core.json_codec import compute_digest
from toolplait.evals.case_runner import TrialJob
from toolplait.evals.files import append_line, read_lines, write_lines
from toolplait.evals.trials import TrialResult


class TrialCheckpoint:
    """The checkpoint file of one run; a new run never overwrites another.

    A resumed run must have the same `identity`.
    """

    def __init__(self, directory: Path, identity: object, resume: bool) -> None:
        prefix = f"trials-{compute_digest(identity)[:12]}"
        existing_paths = sorted(directory.glob(f"{prefix}-*.jsonl")) if resume else []
        self.path = existing_paths[-1] if existing_paths else directory / f"{prefix}-{generate_id()}.jsonl"
        trials = read_lines(self.path, TrialResult, "a saved run") if existing_paths else []
        self._trials = {trial.key: trial for trial in trials}
        if existing_paths:
            # Drop any line that a crash truncated, since the next line would be appended to it.
            write_lines(self.path, trials)

    def get_trial(self, job: TrialJob) -> TrialResult | None:
        """Return the stored trial for `job`, or None if no trial is stored or the case has since been edited."""
        trial = self._trials.get(job.key)
        return trial if trial is not None and trial.fingerprint == job.entry.fingerprint else None

    def add_trial(self, trial: TrialResult) -> None:
        self._trials[trial.key] = trial
        append_line(self.path, trial)

    def delete_file(self) -> None:
        self.path.unlink(missing_ok=True)
