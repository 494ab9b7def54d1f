---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: poolreleases.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: PoolRelease
    listKind: PoolReleaseList
    plural: poolreleases
    singular: poolrelease
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.namespace
      name: Namespace
      type: string
    - jsonPath: .status.stableVersion
      name: Stable
      type: string
    - jsonPath: .status.targetVersion
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PoolRelease is the status of one PoolApplication in one pool. Its name is APPLICATION.POOL. Only the controller
          writes it.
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
          status:
            description: Status is the state of the pool's Helm release.
            properties:
              failure:
                description: Failure is why the upgrade to the target has failed.
                  It stays until a retry, or a change of the target.
                type: string
              hasNodes:
                description: HasNodes is whether the pool has a node.
                type: boolean
              history:
                description: History has the last ten targets before the current one,
                  and that one last.
                items:
                  description: ReleaseHistoryEntry is one revision in a pool's history.
                  properties:
                    created:
                      description: Created is when it became the target.
                      format: date-time
                      type: string
                    failed:
                      description: Failed is whether the last upgrade to it failed.
                      type: boolean
                    number:
                      description: Number orders the history. A revision that becomes
                        the target again gets a new number.
                      format: int64
                      type: integer
                    revision:
                      description: Revision is the revision's name, or "none".
                      type: string
                    wasStable:
                      description: WasStable is whether it has been the stable revision.
                      type: boolean
                  required:
                  - created
                  - number
                  - revision
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              installed:
                description: Installed is what Helm has applied last, or is applying.
                properties:
                  attempt:
                    description: Attempt counts how often the operation was repeated,
                      after a failure or a retry.
                    format: int32
                    type: integer
                  endedAt:
                    description: EndedAt is absent while it is in progress.
                    format: date-time
                    type: string
                  error:
                    description: Error is why it failed.
                    type: string
                  restarts:
                    description: Restarts is the sum of the pods' restart counts at
                      that time.
                    format: int32
                    type: integer
                  revision:
                    description: Revision is "none" for an uninstall.
                    type: string
                  soakingSince:
                    description: SoakingSince is when the soak started.
                    format: date-time
                    type: string
                  startedAt:
                    description: StartedAt is when the operation started.
                    format: date-time
                    type: string
                  unhealthySince:
                    description: UnhealthySince is when the progress deadline started.
                    format: date-time
                    type: string
                  values:
                    description: Values is a digest of the pool's values, site and
                      labels.
                    type: string
                  verified:
                    description: Verified is whether the workloads have stayed healthy
                      for the whole soak.
                    type: boolean
                  workloads:
                    description: Workloads are the release's Deployments, StatefulSets
                      and DaemonSets.
                    items:
                      description: WorkloadVersion is a workload as Helm left it.
                      properties:
                        generation:
                          description: Generation is the generation of its spec.
                          format: int64
                          type: integer
                        kind:
                          description: Kind is Deployment, StatefulSet or DaemonSet.
                          type: string
                        name:
                          description: Name is its name.
                          type: string
                      required:
                      - generation
                      - kind
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - revision
                type: object
              message:
                description: Message describes what the release is waiting for.
                type: string
              namespace:
                description: Namespace is that of the Helm release.
                type: string
              observedSettings:
                description: ObservedSettings are the settings that this status describes,
                  with the default revision filled in.
                properties:
                  paused:
                    description: Paused prevents changes of the release.
                    type: boolean
                  poolRollout:
                    description: PoolRollout is the name of a PoolRollout. The release
                      does not change until that has started the pool's upgrade.
                    type: string
                  retriedAt:
                    description: RetriedAt retries a failed revision whenever it changes.
                    format: date-time
                    type: string
                  revision:
                    description: Revision pins the pool to one of spec.revisions,
                      or to "none".
                    type: string
                  strategy:
                    description: Strategy overrides the fields of spec.strategy that
                      it sets.
                    properties:
                      onFailure:
                        description: |-
                          OnFailure is Pause, the default, which leaves a failed upgrade as it is, or Rollback, which returns to the stable
                          revision.
                        enum:
                        - Pause
                        - Rollback
                        type: string
                      progressDeadline:
                        description: ProgressDeadline is how long the workloads may
                          be unhealthy before they have failed. The default is 10m.
                        maxLength: 32
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                        type: string
                      soak:
                        description: Soak is how long the workloads must stay healthy
                          before a revision is stable. The default is 20s.
                        maxLength: 32
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                        type: string
                      window:
                        description: Window limits when upgrades begin. A first installation,
                          and the rollback of an unfinished upgrade, ignore it.
                        properties:
                          duration:
                            description: Duration is how long it stays open, such
                              as 3h.
                            maxLength: 32
                            pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                            type: string
                            x-kubernetes-validations:
                            - message: must be at least 1m
                              rule: duration(self) >= duration('1m')
                          start:
                            description: Start is when the window opens, as the five
                              fields of a cron schedule, such as "0 2 * * *".
                            maxLength: 128
                            pattern: ^[-0-9A-Za-z*?,/]+( +[-0-9A-Za-z*?,/]+){4}$
                            type: string
                          timeZone:
                            description: TimeZone is the IANA time zone of start,
                              such as Asia/Shanghai. The default is UTC.
                            maxLength: 64
                            type: string
                        required:
                        - duration
                        - start
                        type: object
                    type: object
                  undo:
                    description: Undo is whether that change was a rollback. A rollback
                      does not wait for the pool's daemons.
                    type: boolean
                  updatedAt:
                    description: UpdatedAt is when the command started that last changed
                      the pool's revision, for "yurtadm rollout undo".
                    format: date-time
                    type: string
                type: object
              observedValues:
                description: ObservedValues is the resourceVersion of the Secret with
                  the pool's values, if the pool has values.
                type: string
              offline:
                description: Offline is whether the pool has no Ready node, or the
                  rollout waits for a node that is not Ready.
                type: boolean
              phase:
                description: |-
                  Phase is Done, OnlyOfflineLeft, Progressing, Soaking, WaitingForWindow, WaitingForPoolWave, Paused, Blocked,
                  RollingBack, RolledBack, Failed or Invalid.
                type: string
              poolRollout:
                description: PoolRollout is the release's state in the PoolRollout
                  that its settings name.
                properties:
                  finished:
                    description: Finished is whether the new revision has become stable.
                      Later changes do not wait for the PoolRollout.
                    type: boolean
                  name:
                    description: Name is the PoolRollout's name.
                    type: string
                  previousRevision:
                    description: PreviousRevision is the subset's stable revision
                      from before the PoolRollout.
                    type: string
                  rolledBack:
                    description: RolledBack is whether the PoolRollout has failed,
                      and has made previousRevision the target in place of the spec's.
                    type: boolean
                required:
                - name
                type: object
              stableRevision:
                description: StableRevision is the last revision whose workloads stayed
                  healthy, or "none".
                type: string
              stableVersion:
                description: StableVersion is its human-readable version.
                type: string
              startedAt:
                description: StartedAt is when the target last changed, or was retried.
                format: date-time
                type: string
              targetRevision:
                description: TargetRevision is the revision that results from the
                  spec, or "none".
                type: string
              targetValues:
                description: TargetValues is a digest of the pool's values, site and
                  labels.
                type: string
              targetVersion:
                description: TargetVersion is its human-readable version.
                type: string
            required:
            - installed
            - namespace
            - observedSettings
            - phase
            - stableRevision
            - stableVersion
            - startedAt
            - targetRevision
            - targetVersion
            type: object
            x-kubernetes-map-type: atomic
        required:
        - status
        type: object
    served: true
    storage: true
    subresources: {}
