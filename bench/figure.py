"""One measured figure, beside its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    relation: str = ""  # ">", ">=", "<=" or "<"; empty where there is no target
    target: float = 0

    def missed(self) -> bool:
        holds = {
            "": True,
            ">": self.value > self.target,
            ">=": self.value >= self.target,
            "<=": self.value <= self.target,
            "<": self.value < self.target,
        }
        return not holds[self.relation]

    def __str__(self) -> str:
        line = f"{self.name:<70}{self.value:>8.2f} {self.unit:<4}"
        if not self.relation:
            return line
        return f"{line}{self.relation:>3} {self.target:<6g}{'MISSED' if self.missed() else 'met'}"
