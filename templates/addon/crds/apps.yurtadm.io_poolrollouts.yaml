---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: poolrollouts.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: PoolRollout
    listKind: PoolRolloutList
    plural: poolrollouts
    singular: poolrollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desired
      name: Pools
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.offline
      name: Offline
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .status.wave
      name: Wave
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
          PoolRollout starts the rollouts of many pools in waves. It changes no spec: the subsets already have their new
          template, and name the PoolRollout in their field poolRollout. They keep their pods until it starts their pool.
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
            description: Spec lists the pools and the waves.
            properties:
              applications:
                description: Applications are the names of the PoolApplications whose
                  groups name this PoolRollout.
                items:
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              daemons:
                description: Daemons are the UnitedDaemonSets whose subsets name this
                  PoolRollout.
                items:
                  description: DaemonReference refers to a UnitedDaemonSet.
                  properties:
                    name:
                      description: Name is its name.
                      type: string
                    namespace:
                      description: Namespace is its namespace.
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              maxFailedPools:
                anyOf:
                - type: integer
                - type: string
                description: 'MaxFailedPools is how many failed or blocked pools the
                  rollout tolerates: a count or a percentage. The default is 0.'
                maxLength: 4
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count, or a percentage from 0% to 100%
                  rule: 'type(self) == int ? self >= 0 && self <= 1000000 : self.matches(''^(100|[1-9]?[0-9])%$'')'
              onFailure:
                description: |-
                  OnFailure is Pause, the default, which updates no more nodes, or Rollback, which also returns every pool that
                  has started to the revisions that it ran before.
                enum:
                - Pause
                - Rollback
                type: string
              pools:
                description: Pools are in the order in which they start. A pool leaves
                  the rollout when none of its subsets names it any more.
                items:
                  maxLength: 63
                  type: string
                maxItems: 10000
                type: array
                x-kubernetes-list-type: atomic
              removal:
                description: |-
                  Removal is whether the rollout stops its daemons and applications. A pool in which they have stopped then counts
                  as updated, and not as a pool without nodes.
                type: boolean
              soak:
                description: Soak is how long the pools of each wave are monitored
                  after they are updated, such as 30m.
                maxLength: 32
                pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                type: string
              waves:
                description: Waves are the steps of the rollout. Pools that remain
                  after the last one form an additional wave.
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
                x-kubernetes-validations:
                - message: waves cannot change
                  rule: self == oldSelf
            required:
            - pools
            - waves
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status shows the progress, and what the rollout is waiting
              for.
            properties:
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
                description: Desired is how many pools are part of the rollout.
                format: int32
                type: integer
              failed:
                description: Failed is how many of them have failed.
                format: int32
                type: integer
              failedAt:
                description: |-
                  FailedAt is when more pools had failed than maxFailedPools allows. A failed PoolRollout never continues;
                  "yurtadm rollout resume" replaces it.
                format: date-time
                type: string
              failedPools:
                description: FailedPools lists the first ten failed pools. They stay
                  listed after a rollback.
                items:
                  description: PoolProblem describes what is wrong in a pool.
                  properties:
                    name:
                      description: Name is the pool's name.
                      type: string
                    reason:
                      description: Reason is the human-readable cause.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              message:
                description: Message describes what the rollout is waiting for.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  this status describes.
                format: int64
                type: integer
              offline:
                description: Offline is how many of them are offline and not updated.
                format: int32
                type: integer
              passedAt:
                description: PassedAt is when the last wave passed.
                format: date-time
                type: string
              phase:
                description: Phase is Done, OnlyOfflineLeft, Progressing, Soaking,
                  Blocked, RollingBack, RolledBack or Failed.
                type: string
              soakingSince:
                description: SoakingSince is when the current wave's soak started.
                format: date-time
                type: string
              startedPools:
                description: StartedPools are the pools that may update their nodes.
                  It is absent in the last wave, in which all may.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              updated:
                description: Updated is how many of them run the new revisions.
                format: int32
                type: integer
              wave:
                description: Wave is the current wave, counted from 1.
                format: int32
                type: integer
              waves:
                description: Waves is how many waves the rollout has.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
