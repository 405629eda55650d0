"""The view of batches."""

import json
import re

from openai import OpenAI
from playwright.sync_api import Page, expect

from processes import CLIENT_KEY, Gateway
from upstream import Refusal, Upstream

from .steps import HELLO, visit


def test_a_batch_shows_its_progress_and_no_prompt(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    main = visit(page, "Batches")
    expect(main).to_contain_text("No batches yet")
    upstream.script.extend([HELLO, HELLO, Refusal("The request is invalid.")])
    question = {"role": "user", "content": "A private matter"}
    body = {"model": "scripted/small", "max_tokens": 100, "messages": [question]}
    line = {"method": "POST", "url": "/v1/chat/completions", "body": body}
    lines = "".join(json.dumps({"custom_id": f"line-{n}", **line}) + "\n" for n in range(3))
    client = OpenAI(base_url=f"{gateway.url}/v1", api_key=CLIENT_KEY)
    file = client.files.create(file=("in.jsonl", lines.encode()), purpose="batch")
    batch = client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    row = main.get_by_role("row").filter(has_text=batch.id)
    expect(row).to_contain_text(re.compile("Completed.*2 of 3 answered, 1 failed.*tests"))
    assert "private" not in page.content()
