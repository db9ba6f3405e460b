"""Figures beside their targets. Missing a firm one makes a benchmark exit with 1."""


class Targets:
    def __init__(self):
        self.missed = False

    def firm(self, met):
        self.missed |= not met
        return "ok" if met else "MISSED"

    @staticmethod
    def aim(met):
        return "ok" if met else "short"

    def show(self, what, value, *, least=None, most=None):
        met, target = (
            (value >= least, f"at least {least:g}") if most is None else (value <= most, f"at most {most:g}")
        )
        print(f"  {what}: {value:.2f} ({target}) {self.firm(met)}", flush=True)
