mode: enforce
composition: {profile: sequential/first_deny, on_approval: resume}
deadline_ms: 5000
unbound_points: allow # points that no interceptor is bound to; the default is deny

interceptors: # in the order they are asked
  - id: refund-limit
    at: [pre_tool_call]
    run: policies:RefundLimit
    config: {limit: 100}
