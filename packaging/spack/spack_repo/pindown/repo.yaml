repo:
  namespace: pindown
  api: v2.0
