---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: poolapplications.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: PoolApplication
    listKind: PoolApplicationList
    plural: poolapplications
    singular: poolapplication
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          PoolApplication is an application that has one Helm release in each pool, in a namespace of its own. yurtadm writes
          it from a Kubefile's APP --per-pool. Its status in each pool is a PoolRelease. Deleting it uninstalls nothing.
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
            description: Spec defines which revision runs in which pool.
            properties:
              defaultRevision:
                description: DefaultRevision is for the pools that are not pinned
                  to another. Without it, they do not get the application.
                type: string
              groups:
                description: Groups are the pools that have settings of their own.
                  A pool belongs to the first group that lists it.
                items:
                  description: PoolGroup lists pools that have the same settings.
                  properties:
                    paused:
                      description: Paused prevents changes of the release.
                      type: boolean
                    poolRollout:
                      description: PoolRollout is the name of a PoolRollout. The release
                        does not change until that has started the pool's upgrade.
                      type: string
                    pools:
                      description: Pools are their names.
                      items:
                        type: string
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                    retriedAt:
                      description: RetriedAt retries a failed revision whenever it
                        changes.
                      format: date-time
                      type: string
                    revision:
                      description: Revision pins the pool to one of spec.revisions,
                        or to "none".
                      type: string
                    strategy:
                      description: Strategy overrides the fields of spec.strategy
                        that it sets.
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
                          description: ProgressDeadline is how long the workloads
                            may be unhealthy before they have failed. The default
                            is 10m.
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
                          description: Window limits when upgrades begin. A first
                            installation, and the rollback of an unfinished upgrade,
                            ignore it.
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
                              description: Start is when the window opens, as the
                                five fields of a cron schedule, such as "0 2 * * *".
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
                      description: UpdatedAt is when the command started that last
                        changed the pool's revision, for "yurtadm rollout undo".
                      format: date-time
                      type: string
                  required:
                  - pools
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              revisions:
                description: Revisions are those that a pool runs, or can roll back
                  to.
                items:
                  description: |-
                    ApplicationRevision describes one version of a chart. The chart is in the Secret APPLICATION.NAME of the namespace
                    yurtadm-applications.
                  properties:
                    containers:
                      description: Containers are the container images that the image
                        store must keep for this revision.
                      items:
                        description: RevisionContainer is a container image that a
                          revision uses.
                        properties:
                          image:
                            description: Image is its name, with a digest.
                            type: string
                        required:
                        - image
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    name:
                      description: Name is a digest of the chart, its values and its
                        container images.
                      type: string
                    poolSelector:
                      description: |-
                        PoolSelector, as in "kind=shop", limits the revision to the NodePools with these labels. Other pools do not get
                        the application.
                      type: string
                    version:
                      description: Version is the human-readable version.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              strategy:
                description: |-
                  Strategy determines when a pool's release changes, and when it counts as stable or failed. A group may override each
                  field.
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
                    description: ProgressDeadline is how long the workloads may be
                      unhealthy before they have failed. The default is 10m.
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
                        description: Duration is how long it stays open, such as 3h.
                        maxLength: 32
                        pattern: ^([0-9]{1,5}(\.[0-9]{1,9})?(ms|s|m|h)){1,4}$
                        type: string
                        x-kubernetes-validations:
                        - message: must be at least 1m
                          rule: duration(self) >= duration('1m')
                      start:
                        description: Start is when the window opens, as the five fields
                          of a cron schedule, such as "0 2 * * *".
                        maxLength: 128
                        pattern: ^[-0-9A-Za-z*?,/]+( +[-0-9A-Za-z*?,/]+){4}$
                        type: string
                      timeZone:
                        description: TimeZone is the IANA time zone of start, such
                          as Asia/Shanghai. The default is UTC.
                        maxLength: 64
                        type: string
                    required:
                    - duration
                    - start
                    type: object
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name is part of namespaces, so it has at most 40 characters
            and no dot
          rule: size(self.metadata.name) <= 40 && !self.metadata.name.contains('.')
    served: true
    storage: true
