# unscathed check --job torchft.yaml
# torchft listens on every address. docs/frameworks.md shows how to keep it to this machine.
contract: lossy
replicas: 2
command: python torchft_replica.py
env:
  REPLICA: "{replica}"
  REPLICAS: 2
  TORCHFT_LIGHTHOUSE: http://127.0.0.1:{port:lighthouse}
  GLOO_SOCKET_IFNAME: lo
services:
  - command: >
      torchft_lighthouse --bind 127.0.0.1:{port:lighthouse} --min_replicas 1
      --join_timeout_ms 10000 --quorum_tick_ms 10 --heartbeat_timeout_ms 2000
    ready:
      port: lighthouse
