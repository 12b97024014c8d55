target_sources(gunwale PRIVATE
  dense_run.cpp
  distance.cpp
  exclusions.cpp
  fitted_metric.cpp
  index.cpp
  job.cpp
  metric_table.cpp
  neighbors.cpp
  op_table.cpp
  plan.cpp
  radius_search.cpp
  row_feed.cpp
  schedule.cpp
  search_run.cpp
  squareform.cpp
  statistics.cpp)
