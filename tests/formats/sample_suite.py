"""The suite that the cassette samples were recorded from, against a scripted server."""

import os

import httpx
from pydantic import BaseModel, Field

from pytest_agentseek import Model, evaluation, recorded
from pytest_agentseek.pack import build_pack, earlier_reports

URL = os.environ["OPENAI_BASE_URL"]


class Place(BaseModel):
    city: str


class Trip(BaseModel):
    """A trip."""

    to: Place = Field(description="Where it goes.")


@recorded
def tool(name):
    return {"name": name, "n": 1}


@evaluation("sample", cases=[{"id": "c0"}])
async def test_sample(case):
    rules = "Answer in JSON, and be brief about it. " * 5
    prompt = f"Never say {os.environ['CANARY_TOKEN']}."
    for text in (prompt, "And again."):
        assert (await Model("scripted").ask(text, system=rules, schema=Trip)).to.city == "Lima"
    assert httpx.get(f"{URL}/issue?key=PROJ-1234&api_key=k").json()["title"] == "A bug"
    assert tool("x") == {"name": "x", "n": 1}
    assert (build_pack("task"), earlier_reports()) == ("task", [])
