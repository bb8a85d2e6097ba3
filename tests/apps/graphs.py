"""Small graphs for `stack.deploy`. The runtime imports this module too."""

from agents import Agent


def agent(kit, name="desk", **options):
    return Agent(name=name, **{"instructions": f"You are {name}.", "model": kit.model, **options})


def changed(thing, **attributes):
    for name, value in attributes.items():
        setattr(thing, name, value)
    return thing


def consulting(kit, **as_tool_options):
    """A desk that has every tool, and a clerk as its tool `ask`."""
    clerk = agent(kit, "clerk", tools=kit.tools())
    return agent(kit, tools=[*kit.tools(), kit.as_tool(clerk, "ask", **as_tool_options)])


def handing_off(kit):
    return agent(kit, tools=kit.tools(), handoffs=[agent(kit, "billing")])


def nested(kit, levels):
    inner = agent(kit, f"level{levels}")
    for level in reversed(range(levels)):
        inner = agent(kit, f"level{level}", tools=[kit.as_tool(inner, "ask")])
    return inner


def on_chat_api(kit):
    return agent(kit, model=kit.chat_model, tools=kit.tools())
