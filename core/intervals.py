"""`Interval`: an estimate together with its confidence interval or its proven bounds."""

import math
from dataclasses import dataclass

from bellmesh.core.arrays import Floats


@dataclass(frozen=True)
class Interval:
    """A 95% interval, or for an exact value a proven one. `interval["mean"]` works as `interval.mean` does."""

    mean: float
    low: float
    high: float

    def __getitem__(self, key: str) -> float:
        return float(vars(self)[key])

    @classmethod
    def around(cls, mean: float, margin: float) -> Interval:
        return cls(float(mean), float(mean - margin), float(mean + margin))

    @classmethod
    def of_mean(cls, samples: Floats, slack: float = 0.0) -> Interval:
        """Student's interval for the mean of independent samples, widened by `slack`."""
        from scipy.special import stdtrit

        count = len(samples)
        margin = stdtrit(count - 1, 0.975) * samples.std(ddof=1) / math.sqrt(count) if count > 1 else math.inf
        return cls.around(float(samples.mean()), margin + slack)

    def __rsub__(self, other: float) -> Interval:
        return Interval(other - self.mean, other - self.high, other - self.low)
