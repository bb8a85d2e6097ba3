"""The schema of a set of policies, and its validation, from a file or from a request."""

import contextlib
import difflib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from google.protobuf import json_format
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    ValidationError,
    model_validator,
)

from agentengine._internal.config.manifest import Label
from agentengine._internal.config.yaml_files import (
    NestedValueError,
    WholeNumber,
    YamlFile,
    first_problem,
    key_name,
)
from agentengine._internal.errors import RequestCode, RequestError, SetupError
from agentengine._internal.http_api.policy_json import is_allow_list, policies_json
from agentengine.v1 import policy_service_pb2 as api
from engine_svc.policies import patterns

MAX_PATTERNS = 1000
MAX_PRICES = 1000

# Converts a `PolicySet` message to the JSON that `from_json` takes.
as_json = policies_json


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number of US dollars, such as 2.50.")
    return value


Stage = Literal["llm_input", "llm_output", "tool_input", "tool_output"]
PolicyType = Literal[
    "AUTHORIZED_TOOLS",
    "AUTHORIZED_MODELS",
    "MAX_TOOL_CALLS_PER_EXECUTION",
    "MAX_LLM_CALLS_PER_EXECUTION",
    "MAX_TOKENS_PER_EXECUTION",
    "MAX_TOKENS_PER_SESSION",
    "MAX_EXECUTION_DURATION_MS",
    "MAX_COST_PER_USER_PER_DAY",
]
Dollars = Annotated[float, BeforeValidator(_reject_boolean), Field(ge=0, le=10**9)]


def _check_exact_name(name: str) -> str:
    # A list or a wildcard would match nothing, and so silently turn a guardrail off.
    if re.search("[,*]", name) or not name.isprintable():
        raise ValueError("should be one exact name, with no comma or wildcard. Give each its own item.")
    return name


def _check_tool_name(name: str) -> str:
    if " " in name:
        raise ValueError("holds a space, and no tool's name does. Give each tool its own item.")
    return _check_exact_name(name)


# The base of the models below. Their names and docstrings are published in the OpenAPI document.
class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(key[:80].lower(), cls.model_fields, n=1, cutoff=0)[0]
                raise NestedValueError(f"has the unknown key {key[:80]!r}. The nearest is {nearest}.", key)
        return data


class Pattern(_Section):
    type: Literal["regex"] = "regex"
    value: Annotated[str, AfterValidator(patterns.check)]


class Config(_Section):
    match_patterns: list[Pattern] = Field(min_length=1, max_length=MAX_PATTERNS)
    replacement_text: str = "[BLOCKED]"


class Guardrail(_Section):
    name: Label
    description: str = ""
    type: Literal["output_validation"] = "output_validation"
    status: Literal["active", "inactive"] = "active"
    action: Literal["log_only", "modify", "require_review", "block"]
    stage_filter: list[Stage] = []
    workspace_ids: list[Annotated[Label, AfterValidator(_check_exact_name)]] = []
    tools: list[Annotated[Label, AfterValidator(_check_tool_name)]] = []
    config: Config

    def covers(self, stage: Stage) -> bool:
        """Return whether the guardrail applies at this stage."""
        if self.action == "require_review":
            return stage == "llm_output"
        return stage in self.stage_filter or not self.stage_filter

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if self.action == "require_review" and set(self.stage_filter) - {"llm_output"}:
            raise ValueError("requires review, which only llm_output can have. Remove its other stages.")
        if self.tools and not (self.covers("tool_input") or self.covers("tool_output")):
            raise ValueError("names tools, but has no tool stage. Add one, or remove tools.")
        return self


class Policy(_Section):
    type: PolicyType
    string_list: list[Annotated[Label, AfterValidator(_check_exact_name)]] | None = None
    int_value: WholeNumber | None = Field(default=None, ge=0, le=2**53)
    usd_value: Dollars | None = None

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        number = "usd_value" if self.type.startswith("MAX_COST_") else "int_value"
        needed = "string_list" if is_allow_list(self.type) else number
        given = [
            each for each in ("string_list", "int_value", "usd_value") if getattr(self, each) is not None
        ]
        if given != [needed]:
            others = "".join(f", and no {each}" for each in given if each != needed)
            raise ValueError(f"has type {self.type}. Give it {needed}{others}.")
        return self


def _reject_price_per_token(rate: float) -> float:
    """Reject a rate that was copied from a list of prices per token, since no cap would ever be reached."""
    if 0 < rate < 0.001:
        raise ValueError("looks like the price of one token. Give US dollars for a million tokens, or 0.")
    return rate


Rate = Annotated[Dollars, AfterValidator(_reject_price_per_token)]


class Price(_Section):
    """The rates are in US dollars for a million tokens."""

    model: Annotated[Label, AfterValidator(_check_exact_name)]
    provider: Annotated[Label, AfterValidator(_check_exact_name)] | None = None
    above_input_tokens: WholeNumber = Field(default=0, ge=0, lt=2**32)
    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None

    @property
    def subject(self) -> str:
        """Describes the calls that this price is for. A set may have only one price for each subject."""
        at = f" at {self.provider.lower()}" if self.provider else ""
        return (
            self.model + at + (f" above {self.above_input_tokens} tokens" if self.above_input_tokens else "")
        )


class PolicySet(_Section):
    guardrails: Annotated[list[Guardrail], FailFast()] = []
    policies: Annotated[list[Policy], FailFast()] = []
    prices: Annotated[list[Price], FailFast(), Field(max_length=MAX_PRICES)] = []

    @model_validator(mode="before")
    @classmethod
    def _check_pattern_count(cls, data: Any) -> Any:
        """Limit the number of patterns before any is compiled. Malformed data is left to later validation."""
        with contextlib.suppress(TypeError, KeyError):
            lists = [each["config"]["match_patterns"] for each in data["guardrails"]]
            if (count := sum(len(each) for each in lists if isinstance(each, list))) > MAX_PATTERNS:
                raise ValueError(
                    f"has {count:,} patterns, and the limit is {MAX_PATTERNS:,}. Join some with |."
                )
        return data

    @model_validator(mode="after")
    def _reject_duplicates(self) -> Self:
        for section, what, names in (
            ("guardrails", "named", [each.name for each in self.guardrails]),
            ("policies", "of type", [str(each.type) for each in self.policies]),
            ("prices", "for", [each.subject for each in self.prices]),
        ):
            first: dict[str, int] = {}
            for index, name in enumerate(names):
                if first.setdefault(name, index) != index:
                    problem = f"has {names.count(name)} {section} {what} {name!r}. Keep one of them."
                    raise NestedValueError(problem, section, index)
        return self

    @property
    def has_entries(self) -> bool:
        return bool(self.guardrails or self.policies or self.prices)

    def message(self) -> api.PolicySet:
        """Return the set as the API's protobuf message."""
        return json_format.ParseDict(self.model_dump(exclude_unset=True), api.PolicySet())


@dataclass(frozen=True)
class PolicyFile:
    """A file's text and its policies. Both come from one read, since the file may be changing."""

    text: str
    policies: PolicySet

    @property
    def is_empty(self) -> bool:
        """Whether the file has no list, not even `[]`. A failed write can leave such a file."""
        return not self.policies.model_fields_set


class EmptyFileError(SetupError):
    """An empty file would have removed the policies in force."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is empty, but policies are in force. "
            "Restore the file, or write `guardrails: []` in it to remove them all."
        )


def read_file(path: Path) -> PolicyFile:
    """Read and validate a policy file. Raises `SetupError` if it is invalid."""
    file = YamlFile(path)
    return PolicyFile(file.text, file.validate(PolicySet))


def from_json(value: object) -> PolicySet:
    """Validate the decoded JSON of a request. Raises `RequestError` if it is invalid."""
    try:
        return PolicySet.model_validate(value)
    except ValidationError as error:
        keys, problem = first_problem(error)
        message = f"{key_name(keys) or 'The set'} {problem} The policies are unchanged."
        raise RequestError(RequestCode.INVALID_REQUEST, message) from None
