"""A job keeps only what it made with one model."""

import json

import numpy as np
import pytest
from support import Spy, keywords, saturating

import chunkwise as cw
from chunkwise.runs.jobs import dispatch, store
from chunkwise.runs.jobs.job import Job, Work
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import JobInput, carry_out

TEXTS = [f"Review {at} is good. It is dull." for at in range(8)]


class Scaling(Job):
    """Its model is a factor, which a cue at some payload sets to a number or an exception."""

    verb, noun = "scale", "number"
    recorded_settings = fingerprint = staticmethod(dict)

    def __init__(self, cues=(), calls_to_agree=1):
        self.cues, self.each_check = dict(cues), calls_to_agree
        self.factor, self.calls = 1, 0

    def model(self, number):
        self.calls += 1
        if isinstance(self.factor, BaseException):
            raise self.factor
        return number * self.factor

    def agrees_with(self, stored):
        pairs = [*map(json.loads, stored)] * self.each_check
        return all(self.model(number) == then for number, then in pairs)

    def plan(self, payload):
        def result():
            self.factor = self.cues.get(payload, self.factor)
            return json.dumps([payload, self.model(payload)])

        return Work(1, result, lambda: 1, self.each_check)


def scale(job, count, folder, **options):
    entries = [store.Entry(str(at), None, at, None) for at in range(1, count + 1)]
    intake = JobInput("numbers", entries, True, None, None, list, [])
    carry_out(job, intake, folder, JobOptions(**options), progress=False)


def kept(folder):
    with store.reading(folder, "scale") as done:
        return [json.loads(each.json)[1] for each in done.entries(["explained"])]


@pytest.mark.parametrize(("change", "good", "lost"), [(2, 0, 100), (150, 100, 100), (250, 200, 50)])
def test_work_since_the_last_good_check_is_discarded(change, good, lost, tmp_path):
    with pytest.raises(cw.ModelError, match=f"changed during the run.* {lost} numbers"):
        scale(Scaling({change: 2}), 250, tmp_path)
    assert kept(tmp_path) == list(range(1, good + 1))
    scale(Scaling(), 250, tmp_path)
    assert kept(tmp_path) == list(range(1, 251))


def test_slow_work_is_checked_by_the_clock(tmp_path, monkeypatch):
    job = Scaling({5: 2})
    monkeypatch.setattr(dispatch, "monotonic", lambda: 60 * job.calls)
    with pytest.raises(cw.ModelError, match="1 number since"):
        scale(job, 50, tmp_path)
    assert kept(tmp_path) == [1, 2, 3, 4]


def test_retried_tasks_do_not_become_the_standard(tmp_path):
    scale(Scaling({1: ValueError(), 4: 1}), 6, tmp_path)
    with pytest.raises(cw.ModelError, match="changed during the run"):
        scale(Scaling({1: 2}), 6, tmp_path, retry_failed=True)
    assert kept(tmp_path) == [4, 5, 6]


def test_a_change_before_an_interruption_is_found_on_resuming(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        scale(Scaling({110: 2, 120: KeyboardInterrupt()}), 130, tmp_path)
    scale(restored := Scaling(), 130, tmp_path)
    assert kept(tmp_path) == list(range(1, 131))
    assert restored.calls == 3 + 1 + 30 + 3


def test_a_model_that_cannot_be_asked_at_the_end_loses_nothing_and_is_not_passed(tmp_path):
    with pytest.raises(cw.ModelError, match=r"Could not check at the end.* It is down"):
        scale(Scaling({6: cw.ModelError("It is down.")}), 6, tmp_path)
    assert kept(tmp_path) == [1, 2, 3, 4, 5]


def test_an_outage_during_a_check_does_not_stop_the_job(tmp_path):
    scale(Scaling({100: cw.ModelError("It is down."), 101: 1}), 102, tmp_path)
    assert kept(tmp_path) == [*range(1, 100), 101, 102]


@pytest.mark.parametrize(
    ("cap", "calls_to_agree", "done"), [(3, 1, 0), (50, 1, 47), (104, 1, 101), (250, 5, 205)]
)
def test_checks_come_out_of_the_cap(cap, calls_to_agree, done, tmp_path):
    scale(job := Scaling(calls_to_agree=calls_to_agree), 300, tmp_path, max_calls=cap)
    assert (len(kept(tmp_path)), job.calls) == (done, cap if done else 0)


def test_a_run_stopped_by_its_cap_is_checked_too(tmp_path):
    with pytest.raises(cw.ModelError, match="changed during the run"):
        scale(Scaling({10: 2}), 300, tmp_path, max_calls=20)


@pytest.mark.parametrize(
    ("job", "options"), [(cw.explain_corpus, {}), (cw.audit, {"by": "sentence", "methods": "shap"})]
)
def test_runs_and_audits_of_a_function_are_checked(job, options, tmp_path):
    def changing(texts):
        model.function = saturating if TEXTS[5] in texts else model.function
        return model(texts)

    model = Spy(keywords)
    with pytest.raises(cw.ModelError, match=r"changed during the run.* 8 documents"):
        job(changing, TEXTS, tmp_path, progress=False, **options)


@pytest.mark.parametrize(
    ("job", "options"), [(cw.explain_corpus, {}), (cw.audit, {"by": "sentence", "methods": "shap"})]
)
def test_noise_that_a_result_without_probes_missed_is_no_other_model(
    job, options, tmp_path, monkeypatch
):
    def model(texts):
        logits = [state["shift"] + ("good" in it) + rng.normal(0, state["noise"]) for it in texts]
        return 1 / (1 + np.exp(np.negative(logits)))

    rng, state = np.random.default_rng(0), {"shift": 0, "noise": 0}
    with monkeypatch.context() as patched:  # as release 0.1 wrote them
        patched.setattr("chunkwise.runs.rechecks.most_probes", lambda model: 0)
        job(model, TEXTS[:2], tmp_path, progress=False, **options)
    state.update(shift=1, noise=0.02)
    with pytest.raises(cw.InputError, match="another model"):
        job(model, TEXTS[:3], tmp_path, progress=False, **options)
    state.update(shift=0)
    job(model, TEXTS[:3], tmp_path, progress=False, **options)
    with store.reading(tmp_path, None) as stored:
        assert stored.counts()["explained"] == 3
