unbound_points: allow
interceptors:
  - id: card-mask
    at: [input, post_tool_call, output]
    run: policies:mask_cards
  - id: no-deletes
    at: [pre_tool_call]
    run: policies:deny_deletes
