sources:
  shop: {type: external}
targets:
  target:
    connection: {host: cache}
processors:
  initial_sync_processes: 4
