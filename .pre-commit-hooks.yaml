- id: toolcell-lock
  name: toolcell lock --check
  description: Refuses a commit in which a lock does not answer its manifest. It needs toolcell on PATH.
  language: script
  entry: packaging/toolcell-ci check
  # A manifest can extend any file, so the changed files do not tell which locks to check.
  pass_filenames: false
  always_run: true
