---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: poolruns.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: PoolRun
    listKind: PoolRunList
    plural: poolruns
    singular: poolrun
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desired
      name: Nodes
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.offline
      name: Offline
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PoolRun runs a script as root, once on each node that its pools had when it was created. The script is in the Secret of
          the same name in the namespace yurtadm-runs.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec names the script and the pools.
            properties:
              pools:
                description: Pools are in the order in which they start.
                items:
                  maxLength: 63
                  type: string
                maxItems: 10000
                minItems: 1
                type: array
                x-kubernetes-list-type: atomic
              retries:
                default: 0
                description: Retries is increased to retry the nodes that have failed,
                  and to continue afterwards.
                format: int32
                minimum: 0
                type: integer
                x-kubernetes-validations:
                - message: retries cannot decrease
                  rule: self >= oldSelf
              script:
                description: Script describes what runs on each node.
                properties:
                  digest:
                    description: Digest is the SHA-256 digest, in hex, of the Secret's
                      "key" followed by its "script". A node runs nothing else.
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                  name:
                    description: Name is a description for people, such as the name
                      of the script's file.
                    maxLength: 255
                    type: string
                  reboot:
                    description: Reboot reboots each node after the script has succeeded
                      there.
                    type: boolean
                  timeoutSeconds:
                    default: 3600
                    description: TimeoutSeconds is how long the script may run on
                      a node.
                    format: int32
                    maximum: 86400
                    minimum: 1
                    type: integer
                required:
                - digest
                type: object
                x-kubernetes-validations:
                - message: the script cannot change
                  rule: self == oldSelf
              soak:
                description: Soak is how long after a pool has finished it counts
                  towards its wave, such as 30m.
                maxLength: 32
                pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                type: string
              stopped:
                description: Stopped keeps the script from starting on more nodes.
                  Those that have started still finish.
                type: boolean
              waves:
                description: Waves are the waves of pools. Pools that remain after
                  the last one form an additional wave.
                items:
                  description: PoolWave is one step of a PoolRollout.
                  properties:
                    upTo:
                      anyOf:
                      - type: integer
                      - type: string
                      description: 'UpTo is how many pools are updated when this wave
                        ends, including those of earlier waves: a count or a percentage.'
                      maxLength: 4
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a count of at least 1, or a percentage from
                          1% to 100%
                        rule: 'type(self) == int ? self >= 1 && self <= 1000000 :
                          self.matches(''^(100|[1-9][0-9]?)%$'')'
                  required:
                  - upTo
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
            required:
            - pools
            - script
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status counts the nodes. Each node's result is in a NodeRun.
            properties:
              active:
                description: Active is how many of them have started and not finished.
                format: int32
                type: integer
              conditions:
                description: Conditions are Ready, Reconciling and Stalled, as kstatus
                  defines them.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desired:
                description: Desired is how many nodes are part of the run.
                format: int32
                type: integer
              failed:
                description: Failed is how many of them have failed since the last
                  retry.
                format: int32
                type: integer
              message:
                description: Message describes what the run is waiting for, or why
                  it has failed.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              offline:
                description: Offline is how many of them have not started, and are
                  not Ready.
                format: int32
                type: integer
              phase:
                description: Phase is Done, OnlyOfflineLeft, Progressing, Soaking,
                  WaitingForWindow, Blocked, Stopped or Failed.
                type: string
              succeeded:
                description: Succeeded is how many of them have run the script and
                  were healthy afterwards.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a PoolRun's name is a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
