composition: {profile: sequential/first_deny, on_approval: resume}
deadline_ms: 3000
unbound_points: allow
interceptors:
  - id: shell-guard
    at: [pre_tool_call]
    run: verdictbus_cli._demo.guards:shell_guard
  - id: redact-pii
    at: [output]
    run: verdictbus_cli._demo.guards:redact_addresses
