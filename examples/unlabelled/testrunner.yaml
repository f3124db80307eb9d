# The project of docs/relabelling.md.
backends:
  tinychip:
    import: ../tinychip.py
ci:
  jobs:
    - {config: pull, device: cpu}
    - {config: pull, device: tinychip}
