# What toolplait is expected to fail at this revision. The suite also fails if one of these starts to pass.
server:
  # Sampling and roots are deprecated. An upstream is lent neither the client's model nor its folders.
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-multiple-input-requests
  - input-required-result-capability-check
  # These need a tool that cannot run without the client's sampling.
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  # A warning: it sends answers to questions that were never asked, with no sealed state. Those never count.
  - input-required-result-ignore-extra-params
