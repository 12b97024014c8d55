#!/usr/bin/env bash
# Finds the three nearest of the world's airports to some cities. Distances are in radians, which
# the last line turns into kilometres. The table is that of the airportsdata package, by
# Mike Borsetti, under the MIT licence.
#
#   pip install . airportsdata
#   examples/nearest_airports.sh
set -euo pipefail

airports=$(python -c 'import airportsdata as a; print(a.__path__[0])')/airports.csv
cities='city,lat,lon
Reykjavik,64.1466,-21.9426
Nairobi,-1.2864,36.8172
Suva,-18.1416,178.4419'

gunwale knn - "$airports" -k 3 --metric haversine --degrees \
  --columns lat,lon --query-id-column city --base-id-column icao <<<"$cities" |
  awk -F, 'NR > 1 { printf "%-10s %s %6.1f km\n", $1, $3, 6371 * $4 }'
