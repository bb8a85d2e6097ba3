# The engine applies these to every model and tool call. `agentengine dev up` applies each edit.
guardrails:
  - name: social-security-numbers
    description: Keep them from the model's provider and out of the claim records.
    action: modify
    stage_filter: [llm_input, tool_input]
    config:
      match_patterns: [{type: regex, value: '\b\d{3}-\d{2}-\d{4}\b'}]
      replacement_text: "[SSN]"
  - name: legal-statements
    description: A person reads these before the customer does.
    # Remove the next line to try it. Answers are then not streamed, but sent once they have been checked.
    status: inactive
    action: require_review
    stage_filter: [llm_output]
    config:
      match_patterns: [{type: regex, value: '\b(lawsuit|legal action|admit (fault|liability))\b'}]
policies:
  - {type: MAX_TOOL_CALLS_PER_EXECUTION, int_value: 25}
  - {type: MAX_TOKENS_PER_EXECUTION, int_value: 100000}
