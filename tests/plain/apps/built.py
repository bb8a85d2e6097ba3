"""An App that makes its tools and agents anew in each call of its entrypoint."""

from agents import Agent, function_tool

from agent_engine_sdk_openai_agents import App

app = App(app_name="shop")


def desk(name, **options):
    @function_tool(needs_approval=True)
    def sign() -> str:
        return f"signed by the {name}"

    return Agent(name, tools=[sign], **options)


@app.entrypoint
def build():
    return desk("front", model=app.llm("scripted"), handoffs=[desk("back", model="scripted")])
