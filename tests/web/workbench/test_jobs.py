"""Jobs that take turns with one model get the answers that they would get alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from threading import Lock
from types import SimpleNamespace

import pytest
from support import REVIEW
from workbenches import loaded, tickets

import chunkwise as cw
from chunkwise.scheduler import pause, taking_turns
from chunkwise.web.workbench.jobs import JobQueue


def answers_to(model, works):
    """Queue all the works before the first begins, and return their results."""

    async def together():
        queue = JobQueue(model, len(works))
        jobs = [queue.add(work) for work in works]
        with queue.running():
            return [await asyncio.wait_for(job.result(), 120) for job in jobs]

    with ThreadPoolExecutor() as pool:  # Playwright may have left a loop running on this thread
        return pool.submit(asyncio.run, together()).result()


def test_jobs_that_give_way_during_their_first_calls_do_not_block_each_other():
    def pausing(texts):
        pause()
        return tickets(texts)

    model, texts = (
        loaded(pausing),
        ["Late. Thanks.", "A refund. It is late.", "I was charged. Thanks."],
    )

    def work_on(text):
        return lambda _: cw.explain(model, text).to_json()

    alone = [cw.explain(model, text).to_json() for text in texts]
    assert answers_to(model, list(map(work_on, texts))) == alone


def test_jobs_that_wait_for_a_lock_leave_turns_for_its_holder():
    def work(_):
        with taking_turns(lock):  # as while a server of answers is first tried
            inside.append(1)
            pause()
            return inside.pop() + len(inside)

    lock, inside = Lock(), []
    assert answers_to(None, [work] * 3) == [1] * 3


def classifier():
    from tiny import tiny

    return cw.load_model(tiny(), batch_size=4)


def language_model():
    from tiny_prompted import language_model, prompted

    return prompted(language_model(), batch_size=4)


@pytest.mark.torch
@pytest.mark.network
@pytest.mark.parametrize("make", [classifier, language_model])
def test_a_network_is_shared_without_changing_its_answers(make):
    model, order = make(), []
    texts = [REVIEW, "So dull. Never again!", REVIEW.replace("is", "was")[20:]]

    def work_on(text):
        def watch(_):
            order.append(text)
            pause()

        return lambda _: cw.explain(model, text, progress=watch)

    answers = answers_to(model, list(map(work_on, texts)))
    for text, found in zip(texts, answers, strict=True):
        assert found.values == pytest.approx(cw.explain(model, text).values, abs=1e-5)
    assert len(list(groupby(order))) > 2 * len(texts)


@pytest.mark.torch
@pytest.mark.network
def test_a_local_model_gives_way_while_it_writes_and_writes_the_same():
    from tiny_prompted import language_model

    model = cw.load_model(language_model(), prompt="{text}", answer_tokens=8)
    texts, order = [REVIEW, "So dull. Never again!"], []

    def work_on(text):
        counter = SimpleNamespace(before_batch=lambda: order.append(text), count=lambda _: None)
        return lambda _: model.generate(text, counter, 8)

    with model.borrowed():
        alone = [work_on(text)(None) for text in texts]
    order.clear()
    assert answers_to(model, list(map(work_on, texts))) == alone
    assert len(list(groupby(order))) > len(texts)
