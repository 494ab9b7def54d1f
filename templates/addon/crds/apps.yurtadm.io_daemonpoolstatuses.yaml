---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: daemonpoolstatuses.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: DaemonPoolStatus
    listKind: DaemonPoolStatusList
    plural: daemonpoolstatuses
    singular: daemonpoolstatus
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desired
      name: Desired
      type: integer
    - jsonPath: .status.updated
      name: Updated
      type: integer
    - jsonPath: .status.offline
      name: Offline
      type: integer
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
          DaemonPoolStatus is the status of one UnitedDaemonSet in one pool that is listed in a subset's field pools. It is a
          separate object so that a pool's progress does not rewrite the status of thousands of others. Only the controller
          writes it. Its label apps.yurtadm.io/daemon is the daemon's ID.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          history:
            additionalProperties:
              format: int64
              type: integer
            description: History holds the number of each revision in the pool's history,
              by the revision's name.
            type: object
            x-kubernetes-map-type: atomic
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
            description: Status is the state of the pool's rollout. Its name is "pool/"
              and the pool's name.
            properties:
              approvedWave:
                description: ApprovedWave is the last wave of this attempt that was
                  approved.
                format: int32
                type: integer
              attempt:
                description: Attempt increases by one with each new target revision
                  and each retry.
                format: int32
                type: integer
              available:
                description: Available is how many of them are online with an available
                  pod of any revision.
                format: int32
                type: integer
              blocked:
                description: Blocked is how many of them keep their old pod because
                  the new one could not start.
                format: int32
                type: integer
              blockedNodes:
                description: BlockedNodes lists the first ten blocked nodes.
                items:
                  description: NodeProblem describes what is wrong on a node.
                  properties:
                    name:
                      description: Name is the node's name.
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
              canaryPassed:
                description: |-
                  CanaryPassed is whether this attempt's pod has stayed healthy on one node, so that other nodes may
                  move. It is absent once the target revision is stable.
                type: boolean
              desired:
                description: Desired is how many nodes should run the daemon, or still
                  do.
                format: int32
                type: integer
              failed:
                description: Failed is how many of them have failed on the target
                  revision.
                format: int32
                type: integer
              failedNodes:
                description: FailedNodes lists the first ten failed nodes. They stay
                  listed after a rollback.
                items:
                  description: NodeProblem describes what is wrong on a node.
                  properties:
                    name:
                      description: Name is the node's name.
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
              failedRevisions:
                description: |-
                  FailedRevisions are the last ten revisions that failed in this subset. None is retried without an
                  entry in spec.retries, even if the spec changes to another revision and back.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              message:
                description: Message describes what the subset is waiting for.
                type: string
              moving:
                description: Moving is how many of them are between two revisions.
                format: int32
                type: integer
              name:
                description: Name is the subset's name.
                type: string
              offline:
                description: Offline is how many of them have a Ready condition that
                  is Unknown.
                format: int32
                type: integer
              offlineBehind:
                description: OfflineBehind is how many of the offline ones still have
                  to move.
                format: int32
                type: integer
              offlineNodes:
                description: OfflineNodes lists the first ten nodes that are offline
                  and still have to move.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              phase:
                description: |-
                  Phase is Done, OnlyOfflineLeft, Progressing, Soaking, WaitingForApproval, WaitingForWindow,
                  WaitingForRequest, WaitingForPoolWave, Paused, Blocked, RollingBack, RolledBack, Failed or Invalid.
                type: string
              poolRollout:
                description: PoolRollout is the subset's state in the PoolRollout
                  that it names.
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
              soakingSince:
                description: SoakingSince is when the current wave's soak started.
                format: date-time
                type: string
              stableRevision:
                description: StableRevision is the last revision that passed all its
                  waves. New nodes get it.
                type: string
              stableVersion:
                description: |-
                  StableVersion is its human-readable version: the template's label or annotation
                  app.kubernetes.io/version, or else the tag of its first container's image.
                type: string
              startedAt:
                description: StartedAt is when this attempt started.
                format: date-time
                type: string
              targetRevision:
                description: TargetRevision is the revision that results from the
                  spec.
                type: string
              targetVersion:
                description: TargetVersion is its human-readable version.
                type: string
              unprovenRevisions:
                description: |-
                  UnprovenRevisions are the last hundred revisions that were replaced before they became stable, or
                  while they crashed on every node. "yurtadm rollout undo" skips them.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              updated:
                description: Updated is how many of them have a pod of the target
                  revision.
                format: int32
                type: integer
              wave:
                description: Wave is the current wave, counted from 1. It is absent
                  once the target revision is stable.
                format: int32
                type: integer
              waves:
                description: Waves is how many waves the rollout has.
                format: int32
                type: integer
            required:
            - name
            type: object
            x-kubernetes-map-type: atomic
        required:
        - status
        type: object
    served: true
    storage: true
    subresources: {}
