---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: noderuns.apps.yurtadm.io
spec:
  group: apps.yurtadm.io
  names:
    kind: NodeRun
    listKind: NodeRunList
    plural: noderuns
    singular: noderun
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.exitStatus
      name: Exit
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeRun is the progress and the result of a PoolRun on one node that has started. It is a separate object so that a
          PoolRun does not grow with its nodes. Only the controller writes it.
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
            description: Status is the node's progress.
            properties:
              bootID:
                description: BootID identifies the boot in which the script started.
                type: string
              exitStatus:
                description: ExitStatus is absent unless the script has exited.
                format: int32
                type: integer
              healthySince:
                description: HealthySince is since when the node and its other pods
                  have been ready, during the phase Verifying.
                format: date-time
                type: string
              message:
                description: Message describes what the node is waiting for, or why
                  it has failed.
                type: string
              node:
                description: Node is the node's name.
                type: string
              output:
                description: Output is the end of the script's output, encrypted with
                  the key in the PoolRun's Secret.
                format: byte
                type: string
              phase:
                description: Phase is Running, WaitingToReboot, Rebooting, Verifying,
                  Succeeded or Failed.
                type: string
              pool:
                description: Pool is the node's pool when it started.
                type: string
              retries:
                description: Retries is the PoolRun's spec.retries when the node started,
                  or failed.
                format: int32
                type: integer
              since:
                description: Since is when that phase began.
                format: date-time
                type: string
              unreadyBefore:
                description: UnreadyBefore are the workloads whose pods on the node
                  were not ready before the script. They are not waited for.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
            required:
            - node
            - phase
            - pool
            - retries
            - since
            type: object
            x-kubernetes-map-type: atomic
        required:
        - status
        type: object
    served: true
    storage: true
    subresources: {}
