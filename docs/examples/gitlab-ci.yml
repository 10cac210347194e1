# Merge requests get the check and a summary; the default branch is pushed too.
# The runner must be able to start cells: see docs/doctor.md.
toolsets:
  # Any image with git and toolcell's .deb or tarball.
  image: registry.example.com/ci/toolcell
  variables:
    TOOLCELL_CI_SUMMARY: toolcell.md
    TOOLCELL_CI_OUTPUT: toolcell.env
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables:
        TOOLCELL_CI_SINCE: $CI_MERGE_REQUEST_DIFF_BASE_SHA
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables:
        TOOLCELL_CI_SINCE: $CI_COMMIT_BEFORE_SHA
        TOOLCELL_CI_PUSH: $CI_REGISTRY_IMAGE/{name}
  script:
    - export DOCKER_CONFIG="$(mktemp -d)"
    - |
      login=$(printf '%s:%s' "$CI_REGISTRY_USER" "$CI_REGISTRY_PASSWORD" | base64 -w0)
      printf '{"auths":{"%s":{"auth":"%s"}}}' "$CI_REGISTRY" "$login" >"$DOCKER_CONFIG/config.json"
    - toolcell-ci
  artifacts:
    when: always
    expose_as: What the toolsets grant
    paths: [toolcell.md]
    reports:
      dotenv: toolcell.env
