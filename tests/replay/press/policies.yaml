guardrails:
  - name: promises
    action: require_review
    stage_filter: [llm_output]
    config:
      match_patterns: [{type: regex, value: guarantee}]
