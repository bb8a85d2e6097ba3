"""An example of each `ModelSettings` field, as JSON. A test fails when the SDK gains a field."""

EVERY_SETTING = {
    "temperature": 0.2,
    "top_p": 0.5,
    "frequency_penalty": 0.3,
    "presence_penalty": 0.4,
    "tool_choice": "weather",
    "parallel_tool_calls": False,
    "truncation": "auto",
    "max_tokens": 99,
    "reasoning": {"effort": "high", "summary": "auto", "mode": "pro"},
    "verbosity": "high",
    "metadata": {"team": "desk"},
    "store": True,
    "prompt_cache_retention": "24h",
    "include_usage": False,
    "response_include": ["message.output_text.logprobs"],
    "top_logprobs": 2,
    "extra_query": {"region": "eu"},
    "extra_body": {"top_k": 4},
    "extra_headers": {"X-Team": "desk"},
    "extra_args": {"service_tier": "flex"},
    "retry": {"max_retries": 1},
    "context_management": [{"type": "compaction", "compact_threshold": 200_000}],
    "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
    "preserve_raw_usage": True,
    "timeout": 60,
}
# The SDK acts on these itself, and tells the provider nothing of them.
NEVER_SENT = {"retry", "preserve_raw_usage", "timeout"}
