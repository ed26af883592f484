"""Write sales.csv: 16 made-up weeks in each of five stores, with a price elasticity of -1.2."""

import math
import random
from pathlib import Path

ELASTICITY = -1.2
AD_EFFECT = 0.02
NOISE_SD = 0.15
STORES = {"central": 7.1, "east": 6.7, "north": 6.9, "south": 6.6, "west": 6.8}


def sales() -> str:
    draw = random.Random(5)
    lines = ["units,price,ads,store"]
    for _week in range(16):
        for store, base in STORES.items():
            price = round(draw.uniform(2.5, 4.5), 2)
            ads = draw.randint(0, 20)
            expected = base + ELASTICITY * math.log(price) + AD_EFFECT * ads
            units = round(math.exp(draw.gauss(expected, NOISE_SD)))
            lines.append(f"{units},{price:.2f},{ads},{store}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("sales.csv").write_text(sales())
