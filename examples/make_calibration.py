"""Write calibration.csv: 36 made-up readings of a sensor whose response is a cubic."""

import random
from pathlib import Path

COEFFICIENTS = [-148.0, 1.45e-2, -3.5e-7, 3.0e-12]
NOISE_SD = 0.8


def calibration() -> str:
    draw = random.Random(1)
    lines = ["counts,temperature"]
    for step in range(36):
        counts = round(20_000 + 40_000 * step / 35)
        expected = sum(weight * counts**power for power, weight in enumerate(COEFFICIENTS))
        lines.append(f"{counts},{draw.gauss(expected, NOISE_SD):.2f}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("calibration.csv").write_text(calibration())
