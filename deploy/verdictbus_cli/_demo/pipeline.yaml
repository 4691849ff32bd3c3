composition: {profile: sequential/first_deny, on_approval: resume}
deadline_ms: 3000
unbound_points: allow
interceptors:
  - id: tool-guard
    at: [pre_tool_call]
    run: verdictbus_interceptors.policies:Tools
    config: {deny: ["drop_*"]}
  - id: redact-pii
    at: [output]
    run: verdictbus_interceptors.policies:RedactPII
