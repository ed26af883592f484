import itertools
from uuid import uuid4

import numpy as np
import pytest

import priorfit
from tests.support.service import wait_until


@pytest.fixture
def client(service):
    with priorfit.Client(service.url) as client:
        yield client


@pytest.fixture
def name():
    return uuid4().hex


def test_coins(client, name):
    assert client.coins.update(observations="HHTH")["map"] == 0.75
    client.coins.update(name, np.array([1, 0, 1]), prior={"alpha": 2, "beta": 2})
    client.coins.update(f"{name}-b", successes=np.int64(1), failures=9)
    coin = client.coins.get(name, flips=1)
    assert coin["predictive"] == pytest.approx([3 / 7, 4 / 7])
    assert client.coins.compare(name, f"{name}-b")["arms"][name]["probability_best"] > 0.9
    client.coins.delete(name)
    with pytest.raises(priorfit.NotFound):
        client.coins.get(name)


def test_dice(client, name):
    client.dice.update(name, [4, 4, 4, 1, 1], prior=dict.fromkeys(range(1, 7), 2))
    assert client.dice.get(name)["categories"]["4"]["map"] == pytest.approx(4 / 11)
    assert name in [die["id"] for die in client.dice]
    client.dice.delete(name)


def test_a_stream_takes_any_spelling(client, name):
    event = {"event": "a", "outcome": 1}
    flips = [1, False, np.True_, np.int8(0), "H\n", b"tails", event, event]
    coin = client.coins.stream(name, iter(flips), prior={"alpha": 2, "beta": 2})
    assert (coin["alpha"], coin["beta"], coin["accepted"], coin["duplicates"]) == (6, 5, 7, 1)


def test_an_empty_stream_makes_the_coin(client, name):
    assert client.coins.stream(name, [])["accepted"] == 0
    assert client.coins.get(name)["mean"] == 0.5


def test_a_slow_stream_is_visible_while_it_is_open(client, name):
    client.coins.update(name)

    def flips():
        for count in 1, 2:
            yield "H"
            wait_until(lambda count=count: client.coins.get(name)["successes"] == count, 10)

    assert client.coins.stream(name, flips())["accepted"] == 2


def test_a_bad_flip_ends_an_endless_stream_and_is_counted_from_its_start(client, name):
    flips = itertools.chain([1] * 120_000, ["edge"], itertools.repeat(1))
    with pytest.raises(priorfit.InvalidInput, match="Line 120001") as caught:
        client.coins.stream(name, flips)
    assert caught.value.extra["line"] == 120_001
    assert caught.value.extra["accepted"] == client.coins.get(name)["successes"] == 120_000


def test_flips_before_the_iterator_fails_are_kept(client, name):
    with pytest.raises(ZeroDivisionError):
        client.coins.stream(name, (1 // divisor for divisor in (1, 1, 0)))
    assert client.coins.get(name)["successes"] == 2
