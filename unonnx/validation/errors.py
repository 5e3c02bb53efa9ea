"""Why validation ends without a verdict on the bundle."""

from unonnx.report import Action, NextStep


class NotRun(Exception):
    """Validation can't be done, through no fault that was found in the bundle."""

    def __init__(self, reason: str, action: Action) -> None:
        super().__init__(reason)
        self.next_step = NextStep(action=action)


class OutOfTime(NotRun):
    """The reference or the bundle ran past its deadline."""

    def __init__(self, what: str, seconds: float) -> None:
        super().__init__(f"{what} within {seconds:.4g} seconds.", "raise_run_timeout")
        self.next_step.seconds = seconds
