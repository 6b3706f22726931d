%YAML 1.1
---
# Suricata with protocol logging, for benchmarks and tests: no rules.
outputs:
  - eve-log:
      enabled: yes
      filetype: regular
      filename: eve.json
      types:
        - flow
        - dns
        - http:
            extended: yes
        - tls:
            extended: yes
            ja4: on
        - quic:
            ja4: on
app-layer:
  protocols:
    tls:
      enabled: yes
      ja3-fingerprints: yes
      ja4-fingerprints: yes
      encryption-handling: bypass
    quic:
      enabled: yes
    http:
      enabled: yes
    dns:
      enabled: yes
flow:
  memcap: 1gb
  hash-size: 1048576
  prealloc: 10000
stream:
  memcap: 1gb
  midstream: true
  reassembly:
    memcap: 2gb
    depth: 1mb
stats:
  enabled: no
unix-command:
  enabled: no
