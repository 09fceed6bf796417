# Choose the method, C and features on held-out training posts, then score the test posts once.
data:
  catalog: 20news
tune:
  metric: error
gate:
  max_error: 0.2
report: true
