# Prometheus alert rules. Scrape each ensemble as one job whose name begins with "zabra".
groups:
  - name: zabra
    rules:
      - alert: ZabraNoLeader
        expr: sum by (job) (zabra_role{job=~"zabra.*", role=~"leader|standalone"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} that can be scraped is leading."
          description: "Run `zabractl status`, and start the members that are down."

      - alert: ZabraServerDown
        expr: up{job=~"zabra.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: "If the server has stopped, the last line of its log says why."

      - alert: ZabraAllServersDown
        expr: max by (job) (up{job=~"zabra.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} can be scraped."
          description: "Run `zabractl status`."

      - alert: ZabraNotReady
        expr: zabra_ready{job=~"zabra.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs but serves no clients."
          description: "It cannot reach a quorum, or is still catching up."

      - alert: ZabraNoSpareVoter
        expr: >-
          synced_followers{job=~"zabra.*"} + 1 <= floor(quorum_size{job=~"zabra.*"} / 2) + 1
          and quorum_size{job=~"zabra.*"} > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} will stop if one more voter fails."
          description: "Bring the missing members back before restarting any other."

      - alert: ZabraFrequentElections
        expr: max by (job) (changes(zabra_epoch{job=~"zabra.*"}[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps changing its leader."
          description: "Look for pauses or packet loss longer than quorum.timeoutMs."

      - alert: ZabraMemberLags
        expr: zabra_member_lag_transactions{job=~"zabra.*"} > 100000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.member }} of {{ $labels.job }} is {{ $value }} transactions behind."
          description: "Its disk or its link is slower than the others'."

      - alert: ZabraSlowFlushes
        expr: histogram_quantile(0.99, rate(zabra_flush_duration_seconds_bucket{job=~"zabra.*"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to flush its log."
          description: "Put dataLogDir on a disk that nothing else keeps busy."

      - alert: ZabraSnapshotsFail
        expr: increase(zabra_snapshot_failures_total{job=~"zabra.*"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write snapshots, so its log keeps growing."
          description: "The server's log names the cause."

      - alert: ZabraDiskFilling
        expr: zabra_disk_free_bytes{job=~"zabra.*"} < zabra_snapshot_bytes{job=~"zabra.*"} + 2 ^ 30
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
          description: "The server stops serving when its log finds no room."

      - alert: ZabraDescriptorsRunningOut
        expr: open_file_descriptor_count{job=~"zabra.*"} / max_file_descriptor_count{job=~"zabra.*"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse connections."
          description: "Raise its hard limit on open files."

      - alert: ZabraCounterNearWrap
        expr: max by (job) (max_node_counter{job=~"zabra.*"}) > 0.9 * 2 ^ 31
        labels: {severity: warning}
        annotations:
          summary: "A version or sequence number in {{ $labels.job }} will soon turn negative."
          description: "Delete and recreate the node. Locks and queues that sort by sequence number break when it wraps."
