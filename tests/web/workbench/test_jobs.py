"""Jobs that take turns with one model get the answers that they would get alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from support import REVIEW

import chunkwise as cw
from chunkwise.scheduler import pause
from chunkwise.web.workbench.jobs import JobQueue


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

    async def together():
        queue = JobQueue(model, len(texts))
        jobs = [queue.add(work_on(text)) for text in texts]
        with queue.running():
            return [await job.result() for job in jobs]

    with ThreadPoolExecutor() as pool:  # Playwright may have left a loop running on this thread
        answers = pool.submit(asyncio.run, together()).result()
    for text, found in zip(texts, answers, strict=True):
        assert found.values == pytest.approx(cw.explain(model, text).values, abs=1e-5)
    assert len(list(groupby(order))) > 2 * len(texts)
