# Example alert rules for Prometheus, for one cluster. Scrape /metrics of every manager.
# Adjust the thresholds to your cluster.
groups:
  - name: corona
    rules:
      - alert: CoronaNoLeader
        expr: absent(corona_leader == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cluster has no leader, so no request is granted
          next: corona member list

      - alert: CoronaManagerDown
        expr: corona_member_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Manager {{ $labels.member }} does not respond to the leader"
          next: corona member list

      - alert: CoronaSafeModeLeftOn
        expr: corona_safe_mode == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Safe mode has been on for 15 minutes
          next: corona safemode off

      - alert: CoronaNothingGranted
        expr: >-
          corona_requests_pending > 0 and corona_slots_free > corona_slots / 2
          and rate(corona_granted_total[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} requests are pending while most slots are free"
          next: corona status

      - alert: CoronaNoNodeOffersType
        expr: corona_requests_pending > 0 and corona_slots == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.type }} requests are pending, and no node offers that type"
          next: corona node list

      - alert: CoronaPoolStarving
        expr: corona_pool_starving_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has been starved of {{ $labels.type }} slots for 10 minutes despite preemption"
          next: corona pool list --state starving

      - alert: CoronaLongWait
        expr: corona_longest_wait_seconds > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: A request has been pending for six hours
          next: corona session list --state waiting --sort -wait

      - alert: CoronaManyNodesUnhealthy
        expr: corona_nodes{state="healthy"} < ignoring(state) 0.9 * corona_nodes_alive
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 10% of the nodes are not healthy
          next: corona node list --sort -state

      - alert: CoronaNodesLost
        expr: corona_nodes{state="lost"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have expired and not registered again"
          next: corona node list --state lost

      - alert: CoronaNodeUnhealthy
        expr: corona_nodes{state="unhealthy"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents are unhealthy, and receive no new containers"
          next: corona node list --state unhealthy

      - alert: CoronaHostsMissing
        expr: corona_nodes_missing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts on the include list run no node"
          next: corona node missing

      - alert: CoronaSlowCommits
        expr: histogram_quantile(0.99, rate(corona_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 commit latency exceeds 250 ms; check the managers' disks and network
          next: corona member list

      - alert: CoronaCallbacksFailing
        expr: rate(corona_callbacks_failed_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Callbacks that deliver grants to sessions are failing
          next: corona session list
