"""Walks and checks the agents that an entrypoint can reach, without running them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from agents import Agent, FunctionTool

from agentengine_adapter import sdk_internals, tracing
from agentengine_adapter.catalog import handoff_target
from agentengine_adapter.loader import Graph
from runtime_svc.checks import unsupported

Agents = Iterable[Agent[Any]]


def _handoff_agents(agent: Agent[Any]) -> Agents:
    return filter(None, map(handoff_target, agent.handoffs))


def _tool_agents(agent: Agent[Any]) -> Agents:
    return filter(
        None, (sdk_internals.nested_agent(tool) for tool in agent.tools if isinstance(tool, FunctionTool))
    )


def _reachable(first: Agents, *edge_kinds: Callable[[Agent[Any]], Agents]) -> list[Agent[Any]]:
    """Return these agents and all that can be reached from them, in breadth-first order."""
    found = {id(agent): agent for agent in first}
    queue = list(found.values())
    for agent in queue:
        for target in (target for neighbours in edge_kinds for target in neighbours(agent)):
            if id(target) not in found:
                found[id(target)] = target
                queue.append(target)
    return queue


def _roots(graph: Graph) -> list[Agent[Any]]:
    """Return the first agent. A workflow has none, so each of its agents is checked when it runs."""
    return [graph.first_agent] if graph.first_agent else []


def all_agents(graph: Graph) -> list[Agent[Any]]:
    return _reachable(_roots(graph), _tool_agents, _handoff_agents)


def answering_agents(graph: Graph) -> dict[str, Agent[Any]]:
    """Return the agents that can end a turn, by the name that a session stores.

    A repeated name gets a number.
    """
    found = _reachable(_roots(graph), _handoff_agents)
    # A hand-built handoff gives only the name of its agent.
    named = {each.agent_name for agent in found for each in agent.handoffs if not handoff_target(each)}  # type: ignore[union-attr]
    if named:
        found = _reachable(
            [*found, *(each for each in graph.catalog.all(Agent) if each.name in named)], _handoff_agents
        )
    counts, by_name = Counter[str](), {}
    for agent in found:
        by_name[f"{agent.name}#{counts[agent.name]}" if counts[agent.name] else agent.name] = agent
        counts[agent.name] += 1
    return by_name


def problems(graph: Graph, app: object, max_agent_depth: int) -> Iterator[str]:
    """Yield everything unsupported in the app that can be found before it runs."""

    def prefixed(subject: str, found: Iterable[str]) -> Iterator[str]:
        return (f"{subject}: {problem}" for problem in found)

    yield from prefixed(
        "The app", unsupported.problems_of_options({"set_trace_provider": tracing.is_replaced()})
    )
    for llm_id, registration in graph.registrations.items():
        yield from prefixed(
            f"app.llm(llm_id={llm_id!r})", unsupported.problems_of_registered_model(registration)
        )
    for agent in all_agents(graph):
        subject = f"Agent {agent.name!r}"
        yield from prefixed(subject, unsupported.problems_of_agent(agent, graph))
        yield from prefixed(subject, unsupported.problems_of_model(agent.model, graph))
        yield from prefixed(subject, unsupported.problems_of_settings(agent.model_settings, graph))
        yield from prefixed(subject, unsupported.problems_of_output_type(agent.output_type))
        for tool in agent.tools:
            yield from prefixed(
                unsupported.describe_tool(agent, tool), unsupported.problems_of_tool(tool, graph, app)
            )
            if isinstance(tool, FunctionTool) and (config := sdk_internals.nested_run_config(tool)):
                yield from prefixed(
                    unsupported.describe_tool(agent, tool), unsupported.problems_of_run({}, config)
                )
    if graph.first_agent and (depth := _nesting_depth(graph)) > max_agent_depth:
        yield (
            f"Agent {graph.first_agent.name!r}: its agent tools nest {depth} levels deep, and the limit is "
            f"{max_agent_depth}. Flatten them, or raise --max-agent-depth."
        )


def _nesting_depth(graph: Graph) -> int:
    """Return how deeply agent tools nest, or zero if they form a cycle, where only a run can tell."""
    level, depth, count = _roots(graph), 0, len(all_agents(graph))
    while level := [nested for peer in _reachable(level, _handoff_agents) for nested in _tool_agents(peer)]:
        depth += 1
        if depth > count:
            return 0
    return depth
