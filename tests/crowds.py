"""Simulated participants' answers, made without a server."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from chunkwise.study.answers import Answer, Answers, Person


@dataclass(frozen=True)
class Crowd:
    people: int = 15
    accuracy: float = 0.8
    correlation: float = 0.03  # between two answers of one person
    seconds: float = 6  # for a usual answer
    spread: float = 0.3  # of the logarithm of people's paces
    skew: float = 0.5  # the same, of one person's answers
    pauses: float = 0  # the share of answers that take an hour more
    guessers: float = 0  # the share of people who guess, in a fifth of the time


def simulate(rng, crowds, questions=50, classes=2):
    """Everyone gets the same texts, of which some take longer."""
    truth, lengths = np.arange(questions) % classes, rng.lognormal(0, 0.3, questions)
    people = []
    for condition, crowd in crowds.items():
        size = 1 / crowd.correlation - 1
        for number in range(crowd.people):
            skill = rng.beta(crowd.accuracy * size, (1 - crowd.accuracy) * size)
            pace = crowd.seconds * rng.lognormal(0, crowd.spread)
            if rng.random() < crowd.guessers:
                skill, pace = 1 / classes, pace / 5
            slips = (rng.random(questions) > skill) * rng.integers(1, classes, questions)
            seconds = pace * lengths * rng.lognormal(0, crowd.skew, questions)
            seconds += 3600 * (rng.random(questions) < crowd.pauses)
            rows = np.column_stack([truth, (truth + slips) % classes, seconds]).tolist()
            answers = [Answer(true, given, None, time) for true, given, time in rows]
            people.append(Person(f"simulated {condition} {number}", condition, answers))
    return Answers("simulated", people, None, [])


def as_table(answers):
    rows = [(it.name, it.condition, *each) for it in answers.people for each in it.answers]
    names = ["participant", "condition", "truth", "answer", "prediction", "seconds"]
    return pd.DataFrame(rows, columns=names).drop(columns="prediction")
